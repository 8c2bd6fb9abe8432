# The readers of box sets, in the order in which they are tried.
coco: espalier.data.box_sets.coco_set
yolo: espalier.data.box_sets.yolo_set
voc: espalier.data.box_sets.voc_set
cvat: espalier.data.box_sets.cvat_set
labelstudio: espalier.data.box_sets.label_studio_set
createml: espalier.data.box_sets.create_ml_set
