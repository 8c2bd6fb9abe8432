# Darknet-19, the network of YOLO9000.
_target_: yolo9000.darknet.darknet19.Darknet19
weights: pretrained  # pretrained (the authors' darknet19_448.conv.23), a .weights file, or none for a random start
passthrough: false   # add YOLOv2's passthrough layer and its three convolutions. The released YOLO9000 has none
width: 1.0           # multiplies the number of filters in each layer

sample:
  width: 0.1875
