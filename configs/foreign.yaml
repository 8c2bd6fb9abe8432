# ckpt= also takes the weights files of other programs. They are known by their suffix, and have options of their own.
.weights:      # darknet, as in ckpt=yolov2.weights cfg=yolov2.cfg
  _target_: yolo9000.darknet.model_files.read_darknet
  cfg: null    # the file that describes the network. Default: the .cfg beside the weights
  names: null  # a file with a class name on each line. Default: the .names beside the weights, else COCO's or VOC's
