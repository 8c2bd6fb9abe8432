# For a classifier's checkpoint:
_target_: yolo9000.predictors.ClassifierPredictor
size: null           # the input's side, a multiple of 32. Default: the size that the checkpoint was scored at
tree_threshold: 0.5  # go down the tree while P(child) is above this
count: 5             # also list so many of the likeliest classes
