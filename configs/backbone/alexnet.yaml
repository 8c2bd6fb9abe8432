_target_: rcnn_context.detector.alexnet.AlexNet
weights: pretrained   # torchvision's ImageNet weights; or a file of them; or none
response_norm: false  # as in the original, after the first two convolutions. torchvision's were trained without
width: 1.0            # a factor on the number of filters

sample:
  width: 0.125
