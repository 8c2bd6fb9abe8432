# Any network with the layers of Darknet-19, YOLOv2 or YOLO9000, less its last convolution.
_target_: yolo9000.darknet.cfg_network.CfgNetwork
cfg: ???                       # a darknet .cfg file
text: ${file_text:${.cfg}}     # so that a checkpoint holds it
weights: pretrained            # the authors' darknet19_448.conv.23; or a .weights file; or none
epsilon: inside                # of batch norm's root, as on darknet's GPU; or outside, as on its CPU
