# @package _global_
# Train, validate and test on the same few images. A sound pipeline gets them nearly all right.
data:
  memorise: 16
  train_sizes: [320]
  size: 320
  max_boxes: 100
  augmentation: {jitter: 0, flip: 0, hue: 0, saturation: 1, exposure: 1}
model:
  optimizer: {name: adamw, lr: 0.0003, lr_batch_size: null, warmup_power: 1, decay: cosine}
trainer:
  max_steps: 300
  validations: 4
