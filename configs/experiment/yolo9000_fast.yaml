# @package _global_
# A detector for your own boxes and labels: YOLO9000's tree and joint training on a frozen DINOv2-small.
#
# model/yolo9000.yaml and data/coco_imagenet.yaml describe the settings. docs/yolo9000.md says why these differ.
defaults:
  - override /data: coco_imagenet
  - override /model: yolo9000
  - override /backbone: timm

data:
  base_batch_size: 8
  labels_per_box: 0.5
  train_sizes: null
  size: auto
  fit: area
  max_boxes: null
  window: ${unless_frozen:1, auto}
  balance: 0.5
  augmentation:
    jitter: ${unless_frozen:0.08, 0}
    flip: 0.5
    hue: ${unless_frozen:0.015, 0}
    zoom: ${unless_frozen:1.6, 1.3}
    mosaic: ${unless_frozen:0.5, 0}

model:
  frozen: true  # false fine-tunes the backbone
  backbone_rate: 0.03
  layer_decay: 0.8
  anchors: null
  text_model: google/siglip2-base-patch16-224
  start_objectness: null  # a head that follows a neck has its own initialisation
  # The neck is a small network between the backbone and the head.
  neck:
    depths: 3        # how many of the backbone's feature maps it reads
    dropout: 0.1     # of their channels
    likeness: 64     # the length of the vectors by which it tells how similar two cells are
    width: 96        # the channels of its convolutions
    convolutions: 1  # how many come before those on a coarser grid
    fine_width: 48   # the channels of the fine map, from which boxes are predicted
  loss:
    positives: 9
    coordinate_scale: 6
    class_scale: 1
    label_rule: objectness
    label_background: false
    # These apply only if you set model.anchors.
    spread: 0.1
    coordinates: giou
    object_scale: 10
    background_scale: 5
    prior_images: 0
    ignore_iou: 1
  optimizer:
    name: ${unless_frozen:adamw, muon}
    lr: ${unless_frozen:0.003, 0.006}
    lr_batch_size: null
    weight_decay: 0.05
    warmup_steps: 100
    warmup_power: 1
    decay: cosine
  evaluation: {threshold: 0.01, nms_iou: 0.6, max_detections: auto}

trainer:
  max_epochs: auto
  longest_schedule: 100000
  validations: 4
  accumulate_grad_batches: 1

# What differs under recipe=sample, the short run that you get when you name no data.
sample:
  backbone:
    weights: none
  model:
    text_model: null
    frozen: false
    backbone_rate: 1
    layer_decay: 1
  data:
    size: 256
  trainer:
    max_epochs: 3
