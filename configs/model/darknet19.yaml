_target_: yolo9000.modules.classifier.TreeClassifier
tree: null    # as in model/yolo9000.yaml
senses: null
average_decay: 0.9998

optimizer:
  name: sgd
  lr: 0.1
  lr_batch_size: 128
  small_batch_power: 1
  momentum: 0.9
  weight_decay: 0.0005
  warmup_steps: 1000
  warmup_power: 4
  decay: polynomial  # of the warm-up's power
  drops_at: []

evaluation:
  threshold: 0
  nms_iou: 1
  max_detections: 5

custom_loss: null  # a class of your own that changes the loss terms: see docs/extending.md
