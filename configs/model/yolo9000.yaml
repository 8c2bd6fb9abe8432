_target_: yolo9000.modules.detector.Yolo9000
tree: null             # a .yaml, .csv or .tree file; supercategory; none for a flat one. Default: wordnet, or else flat
senses: null           # for WordNet, of names that have several: '{crane: crane.n.05}'
anchors: 3             # how many to find by k-means, or [[width,height],...] in pixels of the input. null: none
average_decay: 0.9998  # of the weights' moving average; 0 switches it off
frozen: false          # train only what follows the backbone, on its cached maps
backbone_rate: 1       # a factor on the backbone's learning rate
layer_decay: 1         # each twelfth of the backbone learns at this share of the rate of the twelfth after it
start_objectness: 0.1  # a new head's boxes start as their anchors, with this objectness. null: at random, as in darknet
neck: null             # layers between the backbone and the head: see experiment/yolo9000_fast.yaml
text_model: null       # a SigLIP model, which finds the nodes of a tree file that have no image: see docs/names.md
teacher: null          # an earlier run, which draws pseudo-boxes in the label-only images: see docs/names.md

loss:
  positives: 1               # cells that an object or an image's label is assigned to, up to 9. Above 1, anchors' boxes vote
  spread: 0                  # the gap between those cells, as a share of the object's side. 0: side by side
  coordinates: squares       # the squared errors of the four offsets; or giou
  coordinate_scale: 1
  object_scale: 5
  background_scale: 1
  class_scale: 1
  prior_scale: 0.01          # pulls boxes towards their anchors ...
  prior_images: 12800        # ... for this many images, or a tenth of a shorter run
  ignore_iou: 0.6            # a box that overlaps a target by more is not background
  match_anchors: true        # a target goes to the anchor of best shape; false: to the predicted box of best shape
  rescore: true              # objectness learns the IoU; false: it learns 1
  favour_small_boxes: false  # weigh coordinates by 2 - area, as later darknet does
  label_rule: score          # the box that learns an image's label: score, objectness or largest
  label_objectness: 0.3      # that box's objectness is pulled up to this
  label_background: true     # the image's other boxes are trained as background

optimizer:
  name: sgd             # adamw, or muon: Muon for weight matrices, and AdamW for the rest
  lr: 0.001
  lr_batch_size: 64     # lr is for this batch size, and scales in proportion to the real one; null: it does not
  small_batch_power: 0.5  # for a smaller batch, lr falls with this power of the ratio. At 1 a short run learns little
  momentum: 0.9         # Adam's beta 1. Muon's matrices always have 0.95
  weight_decay: 0.0005
  warmup_steps: 1000    # or a tenth of a shorter run
  warmup_power: 4
  decay: steps          # or cosine
  drops_at: [0.8, 0.9]  # shares of the run at which the rate is divided by 10

evaluation:
  threshold: 0.005      # on a box's objectness, and on its score for each class
  nms_iou: 0.45         # within each class
  max_detections: 100   # in an image. auto: 300, or three for each object of the most crowded image

custom_loss: null  # a class of your own that changes the loss terms: see docs/extending.md
