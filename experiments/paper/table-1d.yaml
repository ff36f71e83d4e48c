# The Multimodal Transformer (Yu, Li, Yu and Huang, 2019), Table I(d): the number of views in UMV.
# x101 stands in for the paper's X-101, which was not published.
images: [coco/train2014, coco/val2014]
captions: [coco/dataset_coco.json]
extraction: {min_boxes: 100}
config: paper
phases: [cross_entropy, self_critical]
settings: {encoder: umv}
rows:
  R-101 and R-152: {views: [r152, r101]}
  R-101 and X-101: {views: [r101, x101]}
  R-152 and X-101: {views: [r152, x101]}
  R-101, R-152 and X-101: {views: [r152, r101, x101]}
