# What fine-tuning gains on a few hundred captioned photos of your own.
images: photos
captions: [mine.csv]
metrics: [BLEU-4, CIDEr]
rows:
  general as it is: {model: general}
  fine-tuned: {init: general}
  from scratch: {views: [siglip2]}
