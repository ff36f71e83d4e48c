# The forms of the Recurrent Image Captioner, on Flickr8k.
images: flickr8k/images
captions: [flickr8k]
settings: {views: [dinov2-s]}
rows:
  ric-plain: {config: ric-stl, spatial_transform: false}
  ric-stl: {config: ric-stl}
  ric-daf: {config: ric-daf}
  ric-vae: {config: ric-vae, views: [pixels]}
  ric-vae-grid: {config: ric-vae}
