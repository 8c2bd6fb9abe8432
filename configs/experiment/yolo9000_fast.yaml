# @package _global_
# A detector for your own boxes and labels: YOLO9000 on a frozen DINOv2-small.
#
# model/yolo9000.yaml and data/coco_imagenet.yaml describe the settings. docs/yolo9000.md says why these differ.
defaults:
  - override /data: coco_imagenet
  - override /model: yolo9000
  - override /backbone: timm

data:
  base_batch_size: 12
  labels_per_box: 0.5
  train_sizes: ["${data.size}"]
  size: 352
  max_boxes: 100
  augmentation: {jitter: 0.12}

model:
  frozen: true  # false fine-tunes the backbone
  backbone_rate: 0.01  # when it is fine-tuned, the backbone learns at this share of the learning rate
  anchors: 1
  start_objectness: null  # a head that follows a neck has its own initialisation
  # The neck is a small network between the backbone and the head. It estimates an object's extent by comparing each
  # cell of the feature map with the others, in an embedding of `likeness` dimensions. Then `convolutions` layers of
  # `width` channels refine that estimate. `dropout` applies to the backbone's channels.
  neck: {width: 96, likeness: 64, convolutions: 3, dropout: 0.1}
  loss:
    positives: 9
    spread: 0.1
    coordinates: giou
    coordinate_scale: 1
    object_scale: 10
    background_scale: 5
    class_scale: 0.12
    prior_images: 0
    ignore_iou: 1
    label_rule: objectness
    label_background: false
  optimizer:
    name: adamw
    lr: 0.005
    lr_batch_size: null
    weight_decay: 0.1
    warmup_steps: 100
    warmup_power: 1
    decay: cosine
  evaluation: {threshold: 0.01}

trainer:
  max_epochs: 10
  longest_schedule: 100000
  validations: 3
  accumulate_grad_batches: 1

# What differs under recipe=sample, the short run that you get when you name no data.
sample:
  backbone:
    weights: none
  model:
    frozen: false
    backbone_rate: 1
  data:
    size: 256
    augmentation: {jitter: 0.1, hue: "${unless_frozen:0.02, 0}"}
  trainer:
    max_epochs: 3
