experiment: rcnn_context
recipe: sample
seed: 0
init_from: null
run:
  dir: f/rcnn_context
cache:
  dir: null
data:
  _target_: espalier.data.voc_module.VocDataModule
  root: /datasets
  year: null
  split: official
  val_share: 0.3
  limit: null
  batch_size: 8
  workers: auto
model:
  rescoring:
    use: structured
    folds: 2
    nms:
      nms_iou:
      - 1.0
      - 0.7
      - 0.6
      - 0.5
      - 0.45
      - 0.4
      - 0.35
      - 0.3
      - 0.25
      - 0.2
      - 0.1
    soft_nms:
      sigma:
      - 0.1
      - 0.3
      - 0.5
      - 1
    structured:
      nms_iou:
      - 0.5
      - 0.3
      c:
      - 2
    boosted:
      nms_iou:
      - 1.0
      trees:
      - 5
      depth:
      - 2
  _target_: rcnn_context.module.RcnnContext
  proposals:
    side: 160
    min_side: 10
    most: 2000
  regions:
    mode: warped
    size: 67
    context: 0.0714286
    neck: null
    grid: 3
    hidden: 1024
    dropout: 0.5
  sampling:
    foreground: 4
    background: 12
    foreground_iou: 0.5
    near_misses: 0
    jittered: 0
  optimizer:
    name: adamw
    lr: 0.001
    lr_batch_size: null
    momentum: 0.9
    weight_decay: 0.0005
    warmup_steps: 100
    warmup_power: 1
    decay: cosine
    drops_at:
    - 0.285714
    - 0.571429
    - 0.857143
  new_layer_boost: 1
  shift_weight: 0
  svm:
    c: 0.001
    positive_weight: 2
    negative_iou: 0.3
    max_negatives: 8000
  regression:
    layer: pool5
    ridge: 1000
    min_iou: 0.6
    per_class: true
    max_examples: 4000
  candidates:
    nms_iou: 0.7
    most: 300
backbone:
  _target_: rcnn_context.alexnet.AlexNet
  weights: none
  response_norm: false
  width: 0.008
trainer:
  accelerator: cpu
  devices: 1
  num_nodes: 1
  precision: 32
  max_epochs: 25
  longest_schedule: 70000
  max_steps: 6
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
