# Views, encoders, self-critical training and an ensemble, on Flickr8k.
# flickr8k/ holds images/, Flickr8k.token.txt and the three split lists.
images: flickr8k/images
captions: [flickr8k]
extraction:
  max_boxes: 36
  image_sizes: {detr-r50: 224x224}
config: small
settings: {tokenizer: words, max_length: 20, epochs: 4, learning_rate: 0.0015, self_critical_epochs: 0}
rows:
  siglip2: {views: [siglip2]}
  dinov2-s: {views: [dinov2-s]}
  detr-r50: {views: [detr-r50]}
  amv-2: {views: [siglip2, dinov2-s], encoder: amv}
  umv-2: {views: [siglip2, dinov2-s], encoder: umv}
  umv-3: {views: [siglip2, dinov2-s, detr-r50], encoder: umv}
  amv-2, self-critical: {init: amv-2, epochs: 0, self_critical_epochs: 2}
  ensemble: {ensemble: ["amv-2, self-critical", siglip2, umv-2]}
  # The recipe of the bundled starter, which also has its weights in fp16 and no_repeat_ngram: 2.
  starter: {views: [dinov2-s], epochs: 7, learning_rate: 0.001, self_critical_epochs: 2}
