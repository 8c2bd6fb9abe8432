# @package _global_
# The WordTree head and joint training on a frozen DINOv2-small. model.frozen=false fine-tunes it.
defaults:
  - override /data: coco_imagenet
  - override /model: yolo9000
  - override /backbone: timm

data:
  batch_size: 16
  labels_per_box: 1
  train_sizes: [352]
  size: 352
  max_boxes: 100

model:
  frozen: true
  backbone_rate: 0.01
  anchors: 1
  neck: {width: 96, heads: 2, convolutions: 3, dropout: 0.1}
  loss:
    positives: 4
    coordinates: giou
    focal: true
    coordinate_scale: 2
    object_scale: 1
    class_scale: 0.25
    prior_images: 0
    ignore_iou: 0.7
    label_objectness: 0.6
    label_background: false
  optimizer:
    name: adamw
    lr: 0.003
    lr_batch_size: null
    weight_decay: 0.1
    warmup_steps: 100
    warmup_power: 1
    decay: cosine
  evaluation: {threshold: 0.01}

trainer:
  max_epochs: 12
  validations: 3

sample:
  backbone:
    weights: none
  model:
    frozen: false
    backbone_rate: 1
  data:
    train_sizes: [256]
    size: 256
    augmentation: {jitter: 0.1, hue: 0.02}
  trainer:
    max_epochs: 3
