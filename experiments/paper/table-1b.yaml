# The Multimodal Transformer (Yu, Li, Yu and Huang, 2019), Table I(b): the number of attention blocks.
images: [coco/train2014, coco/val2014]
captions: [coco/dataset_coco.json]
extraction: {min_boxes: 100}
config: paper
phases: [cross_entropy, self_critical]
settings: {views: [r101]}
rows:
  L = 1: {encoder_blocks: 1, decoder_blocks: 1}
  L = 2: {encoder_blocks: 2, decoder_blocks: 2}
  L = 4: {encoder_blocks: 4, decoder_blocks: 4}
  L = 6: {}
  L = 8: {encoder_blocks: 8, decoder_blocks: 8}
