# For a YOLO9000 checkpoint:
_target_: yolo9000.predictors.Yolo9000Predictor
size: null            # the input's side, a multiple of 32. Default: the size that the checkpoint was scored at
threshold: null       # the lowest score shown. Default: the one that validation chose
tree_threshold: 0.5   # go down the tree while P(child) is above this
nms_iou: 0.45         # of two boxes that overlap by more, NMS drops the weaker
nms: null             # objects: one box an object; classes: one for each class that passes. Default: classes if flat
max_detections: null  # at most so many in an image, those with the highest scores
as_eval: false        # treat boxes as eval does, and score the classes that had boxes: see docs/yolo9000.md
add_classes: null     # classes to find from their names alone: add_classes=[zebra,okapi], or a hierarchy file
text_model: null      # the SigLIP model that reads those names, on the hub or in a folder. Default: the run's
# At most one of these:
leaves: false         # always go down to a leaf
depth: null           # always go down to this level; a root is 1
classes: null         # only these, by name or id: classes=[dog,cat]
