# The Multimodal Transformer (Yu, Li, Yu and Huang, 2019), Table III: the ensemble for COCO's test server.
# The paper gives two single-view, two AMV and three UMV models with different seeds, but not their
# views. These are the best of each kind in its Table I.
images: [coco/train2014, coco/val2014, coco/test2014]
captions: [coco/dataset_coco.json]
extraction: {min_boxes: 100}
config: paper
rows:
  SV 1: {views: [r152]}
  SV 2: {views: [r152], seed: 1}
  AMV 1: {views: [r152, r101], encoder: amv}
  AMV 2: {views: [r152, r101], encoder: amv, seed: 1}
  UMV 1: {views: [r152, r101, x101], encoder: umv}
  UMV 2: {views: [r152, r101, x101], encoder: umv, seed: 1}
  UMV 3: {views: [r152, r101, x101], encoder: umv, seed: 2}
  Ensemble: {ensemble: [SV 1, SV 2, AMV 1, AMV 2, UMV 1, UMV 2, UMV 3]}
submissions:
  captions_val2014_mt_results.json:
    row: Ensemble
    captions: [coco/annotations/captions_train2014.json, coco/annotations/captions_val2014.json]
    split: val
  captions_test2014_mt_results.json:
    row: Ensemble
    captions: [coco/annotations/image_info_test2014.json]
