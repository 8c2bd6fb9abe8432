defaults:
  - coco_imagenet

box_format: voc
