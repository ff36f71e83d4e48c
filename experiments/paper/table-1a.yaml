# The Multimodal Transformer (Yu, Li, Yu and Huang, 2019), Table I(a): how captions are represented.
images: [coco/train2014, coco/val2014]
captions: [coco/dataset_coco.json]
extraction: {min_boxes: 100}
config: paper
phases: [cross_entropy, self_critical]
settings: {views: [r101]}
rows:
  Random, tuned + PE: {embedding: random, tune_embedding: always, word_order: positional}
  GloVe + PE: {tune_embedding: never, word_order: positional}
  GloVe + LSTM: {tune_embedding: never}
  GloVe, tuned + LSTM: {}
