# The Multimodal Transformer (Yu, Li, Yu and Huang, 2019), Table I(c): one view against two.
# The first view of a row is its primary. In AMV, that finds the boxes.
images: [coco/train2014, coco/val2014]
captions: [coco/dataset_coco.json]
extraction: {min_boxes: 100}
config: paper
phases: [cross_entropy, self_critical]
rows:
  R-101: {views: [r101]}
  R-152: {views: [r152]}
  AMV of R-101 and R-152: {views: [r152, r101], encoder: amv}
  UMV of R-101 and R-152: {views: [r152, r101], encoder: umv}
