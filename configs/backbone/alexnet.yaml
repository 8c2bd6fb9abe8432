# AlexNet, the network of R-CNN.
_target_: rcnn_context.detector.alexnet.AlexNet
weights: pretrained   # pretrained (torchvision's ImageNet weights), a file of such weights, or none for a random start
response_norm: false  # add the original's local response normalisation. torchvision's weights were trained without it
width: 1.0            # multiplies the number of filters in each layer

sample:
  width: 0.125
