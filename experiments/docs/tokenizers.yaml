# Whole words against subwords, on Flickr8k. The manual's figures are those of --split val.
images: flickr8k/images
captions: [flickr8k]
config: small
settings: {views: [dinov2-s], epochs: 3, learning_rate: 0.0015, self_critical_epochs: 0}
metrics: [BLEU-4, CIDEr]
rows:
  words: {tokenizer: words}
  subwords: {tokenizer: subwords}
