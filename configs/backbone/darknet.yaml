# A network that a darknet .cfg file describes, without its last convolution. It may have any of the layers that
# Darknet-19, YOLOv2 and YOLO9000 use. backbone=FILE.cfg is short for backbone=darknet backbone.cfg=FILE.cfg.
_target_: yolo9000.darknet.cfg_network.CfgNetwork
cfg: ???                    # the path of the .cfg file
text: ${file_text:${.cfg}}  # that file's content, so that a checkpoint works without the file
weights: pretrained         # pretrained (the authors' darknet19_448.conv.23), a .weights file, or none (random)
# In prediction, batch norm divides by sqrt(variance + epsilon) with inside, as darknet does on a GPU.
# With outside it divides by sqrt(variance) + epsilon, as darknet does on a CPU.
epsilon: inside
