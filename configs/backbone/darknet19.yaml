_target_: yolo9000.darknet.darknet19.Darknet19
weights: pretrained  # the authors' darknet19_448.conv.23; or a darknet .weights file; or none
passthrough: false   # true: YOLOv2's network. The released YOLO9000 has none
width: 1.0           # a factor on the number of filters

sample:
  width: 0.1875
