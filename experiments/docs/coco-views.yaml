# Whether a second view helps, on COCO. Every row but "first half" takes the same number of steps.
# coco.jsonl has 12,000 training photos, 1,000 for val and 2,000 for test. The store comes from:
#   extract-features coco --out coco-features --mode umv --max-boxes 36 --image-size detr-r50=224x224 \
#     --backbones siglip2,dinov2-b,siglip2-merged:16,detr-r50,pixels
features: coco-features
captions: [coco.jsonl]
config: small
settings: {epochs: 10, self_critical_epochs: 0, min_count: 3, batch_size: 64, learning_rate: 0.0015}
seeds: [0, 1]
metrics: [BLEU-4, CIDEr]
rows:
  siglip2: {views: [siglip2]}
  siglip2 + dinov2-b: {views: [siglip2, dinov2-b]}
  siglip2 + dinov2-b with view dropout: {views: [siglip2, dinov2-b], view_dropout: 0.3}
  siglip2 + detr-r50: {views: [siglip2, detr-r50]}
  siglip2 + pixels: {views: [siglip2, pixels]}
  first half: {views: [siglip2], epochs: 5}
  siglip2 trained on: {init: first half, epochs: 5}
  siglip2 then dinov2-b: {init: first half, views: [siglip2, dinov2-b], epochs: 5}
  siglip2 then detr-r50: {init: first half, views: [siglip2, detr-r50], epochs: 5}
  dinov2-b: {views: [dinov2-b]}
  coarse: {views: ["siglip2-merged:16"]}
  coarse + dinov2-b: {views: ["siglip2-merged:16", dinov2-b]}
  coarse + dinov2-b with view dropout: {views: ["siglip2-merged:16", dinov2-b], view_dropout: 0.3}
