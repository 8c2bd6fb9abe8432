defaults:
  - rescoring: default
  - _self_

_target_: rcnn_context.modules.rcnn.RcnnContext

rescoring:
  use: structured

proposals:            # selective search, fast mode
  side: 500           # an image is shrunk to this longer side first
  min_side: 10
  most: 2000          # the largest

regions:
  mode: warped        # each region through the backbone; or shared: pooled from one map of a frozen backbone
  size: 224           # the side of a warp; or, when shared, of a square with the area of the backbone's input
  context: 0.0714286  # of the result, on each side: 16 pixels of 224
  # For a backbone without dense layers of its own:
  neck: null          # channels that each cell of the map is narrowed to first
  grid: 3             # pool5 has this many cells a side
  hidden: 1024
  dropout: 0.5

sampling:             # regions from each image. With 8 images a step, that is R-CNN's 32 and 96
  foreground: 4
  background: 12
  foreground_iou: 0.5
  near_misses: 0      # of the background, this many overlap an object
  jittered: 0         # copies of the true boxes that join the proposals

optimizer:
  name: sgd
  lr: 0.001
  lr_batch_size: null
  small_batch_power: 1
  momentum: 0.9
  weight_decay: 0.0005
  warmup_steps: 0
  warmup_power: 1
  decay: steps
  drops_at: [0.285714, 0.571429, 0.857143]  # every 20,000 of 70,000 steps
new_layer_boost: 10   # on the rate of layers that were not pretrained
shift_weight: 0       # of a loss that teaches fc7 the way to the object

svm:
  c: 0.001
  positive_weight: 2
  negative_iou: 0.3
  max_negatives: 8000  # kept for each class, the hardest

regression:
  layer: pool5         # or fc7
  ridge: 1000
  min_iou: 0.6
  per_class: true
  max_examples: 4000   # for each regressor

candidates:            # what the rescorers choose from
  nms_iou: 0.7
  most: 300

custom_loss: null  # a class of your own that changes the loss terms: see docs/extending.md
