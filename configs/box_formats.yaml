# The readers of box sets, in the order in which they are tried.
coco: espalier.data.box_sets.coco_set
yolo: espalier.data.box_sets.yolo_set
voc: espalier.data.box_sets.voc_set
