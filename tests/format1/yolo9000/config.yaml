experiment: yolo9000
recipe: sample
seed: 0
init_from: null
run:
  dir: f/yolo9000
cache:
  dir: null
data:
  _target_: espalier.data.joint.JointDataModule
  root: /datasets
  boxes: null
  labels: null
  labels_per_box: 1
  max_label_classes: 9000
  val_share: 0.1
  memorise: null
  batch_size: 16
  workers: auto
  train_sizes:
  - 64
  size: 64
  fit: stretch
  max_boxes: 30
  augmentation:
    jitter: 0.1
    flip: 0.5
    hue: 0.02
    saturation: 0.75
    exposure: 0.75
model:
  _target_: yolo9000.module.Yolo9000
  tree: /datasets/sample.tree
  anchors: 3
  average_decay: 0.9998
  loss:
    coordinate_scale: 1
    object_scale: 5
    background_scale: 1
    class_scale: 1
    prior_scale: 0.01
    prior_images: 12800
    ignore_iou: 0.6
    match_anchors: true
    rescore: true
    favour_small_boxes: false
    label_rule: score
    label_objectness: 0.3
    label_background: true
  optimizer:
    name: adamw
    lr: 0.003
    lr_batch_size: null
    momentum: 0.9
    weight_decay: 0.05
    warmup_steps: 1000
    warmup_power: 1
    decay: cosine
    drops_at:
    - 0.8
    - 0.9
  evaluation:
    threshold: 0.005
    nms_iou: 0.45
    max_detections: 100
backbone:
  _target_: yolo9000.darknet19.Darknet19
  weights: none
  passthrough: false
  width: 0.008
trainer:
  accelerator: cpu
  devices: 1
  num_nodes: 1
  precision: 32
  max_epochs: 8
  longest_schedule: 500200
  max_steps: 10
  validations: 1
  accumulate_grad_batches: auto
  gradient_clip_val: null
  deterministic: false
callbacks:
  curves:
    _target_: espalier.training.curves.Curves
    every_n_steps: 50
  saving:
    _target_: espalier.training.saving.Saving
    every_minutes: 30
logger: {}
