# The Multimodal Transformer (Yu, Li, Yu and Huang, 2019), Table IV: Flickr30k.
# The paper does not say which phase its scores are from, so both are reported.
images: flickr30k/flickr30k-images
captions: [flickr30k/dataset_flickr30k.json]
extraction: {min_boxes: 100}
config: paper
phases: [cross_entropy, self_critical]
rows:
  R-101: {views: [r101]}
  R-152: {views: [r152]}
  AMV of R-101 and R-152: {views: [r152, r101], encoder: amv}
  UMV of R-101 and R-152: {views: [r152, r101], encoder: umv}
  UMV of three views: {views: [r152, r101, x101], encoder: umv}
