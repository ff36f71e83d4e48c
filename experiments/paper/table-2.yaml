# The Multimodal Transformer (Yu, Li, Yu and Huang, 2019), Table II: single models on Karpathy's test split.
images: [coco/train2014, coco/val2014]
captions: [coco/dataset_coco.json]
extraction: {min_boxes: 100}
config: paper
phases: [cross_entropy, self_critical]
rows:
  R-101: {views: [r101]}
  UMV of three views: {views: [r152, r101, x101], encoder: umv}
