# docs/rcnn_context.md explains each step.
defaults:
  - rescoring: default
  - _self_

_target_: rcnn_context.modules.rcnn.RcnnContext

rescoring:
  use: structured
  structured: {ranking: [greedy], nms_iou: [0.5, 0.3], c: [0.03, 0.2, 2]}  # the article's model

proposals:            # from selective search, in its fast mode
  side: 500           # an image is shrunk to this longer side first
  min_side: 10        # of a proposal, in pixels of the shrunk image
  most: 2000          # the largest so many are kept

regions:
  mode: warped        # each region goes through the backbone; or shared: all are pooled from one frozen feature map
  size: 224           # warped: the side of a region. shared: the image gets the area of a square of this side
  context: 0.0714286  # the share of a region, on each side, that lies around its box: 16 pixels of 224
  # For a backbone without dense layers of its own:
  neck: null          # how many channels the feature map is reduced to first. null: no reduction
  grid: 3             # pool5 has this many cells a side
  hidden: 1024        # the size of fc7
  dropout: 0.5

sampling:             # the regions that each image gives to a step. With 8 images, that is R-CNN's 32 and 96
  foreground: 4
  background: 12
  foreground_iou: 0.5 # the least IoU of a foreground region with an object
  near_misses: 0      # so many of the background regions have an IoU above 0.2 with an object
  jittered: 0         # randomly moved copies of the ground-truth boxes that join the proposals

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
new_layer_boost: 10   # a factor on the learning rate of the layers that were not pretrained
shift_weight: 0       # the weight of a loss on box deltas, which teaches fc7 how well a box fits its object

svm:
  c: 0.001
  positive_weight: 2
  negative_iou: 0.3    # a negative overlaps every object of the class by less
  max_negatives: 8000  # the hardest so many are kept for each class

regression:
  layer: pool5         # whose features it takes; or fc7
  ridge: 1000
  min_iou: 0.6         # it learns from proposals that overlap an object by more
  per_class: true      # false: one regressor for all classes
  max_examples: 4000   # for each regressor

candidates:            # what the rescorers choose from
  nms_iou: 0.7
  most: 300            # in an image
  softmax_weight: 0    # so much of the log-odds of fine-tuning's classifier is added to an SVM's score

custom_loss: null  # a class of your own that changes the loss terms: see docs/extending.md
