# Other programs' files that serve as checkpoints, by their suffix.
.weights:      # darknet
  _target_: yolo9000.darknet.model_files.read_darknet
  cfg: null    # default: the .cfg beside the weights
  names: null  # a class name on each line. Default: the .names beside the weights, or COCO's 80, or VOC's 20
