# Whether a second view helps on Flickr8k, in a store of the default mode, AMV. The store comes from:
#   extract-features flickr8k/images --out flickr8k-features --backbones siglip2,dinov2-b,pixels --precision int8
features: flickr8k-features
captions: [flickr8k]
config: small
settings: {tokenizer: words, max_length: 20, epochs: 4, learning_rate: 0.0015, self_critical_epochs: 0}
seeds: [0, 1, 2]
metrics: [BLEU-4, CIDEr]
rows:
  siglip2: {views: [siglip2]}
  siglip2 + dinov2-b: {views: [siglip2, dinov2-b]}
  siglip2 + pixels: {views: [siglip2, pixels]}
  siglip2 + dinov2-b with view dropout: {views: [siglip2, dinov2-b], view_dropout: 0.3}
  siglip2 + pixels with view dropout: {views: [siglip2, pixels], view_dropout: 0.3}
