_target_: yolo9000.modules.classifier.TreeClassifier
# model/yolo9000.yaml explains these settings.
tree: null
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
  decay: polynomial  # its power is warmup_power
  drops_at: []

evaluation:  # a classifier is scored as a detector whose one box is the whole image
  threshold: 0
  nms_iou: 1
  max_detections: 5

custom_loss: null  # a class of your own that changes the loss terms: see docs/extending.md
