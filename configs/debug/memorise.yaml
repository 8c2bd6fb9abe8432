# @package _global_
# Train, validate and test a YOLO9000 detector on the same few images. If all is well, it gets nearly all of them right.
data:
  memorise: 16  # the number of images
  train_sizes: [320]
  size: 320
  max_boxes: 100
  window: 1
  balance: 0
  augmentation: {jitter: 0, flip: 0, hue: 0, saturation: 1, exposure: 1, zoom: 1, mosaic: 0}
model:
  optimizer: {name: adamw, lr: 0.0003, lr_batch_size: null, warmup_power: 1, decay: cosine}
trainer:
  max_steps: 300
  validations: 4
