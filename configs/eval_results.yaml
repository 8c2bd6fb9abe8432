# espalier eval detections=PATH data.root=PATH [key=value ...]
#
# Scores the results of any other detector, and explains its errors. It needs no checkpoint. Without the image files,
# the report draws its examples on grey.

detections: null  # a COCO results file, or a folder of VOC's per-class text files
threshold: null   # the lowest score that counts for precision, recall and the matrix. Default: the one with the best F1
data:
  _target_: espalier.data.scored_results.read_scored_results
  root: null      # the ground truth: a VOC or COCO folder, or one COCO instances file
  year: null      # of VOC. Default: 2011, or else the only year there is
model:
  _target_: yolo9000.hierarchy.labels.tree_for_results
  tree: none      # a hierarchy of the classes: a .yaml, .csv or .tree file, wordnet, or COCO's supercategory
  senses: null    # for WordNet, of names that have several: '{crane: crane.n.05}'
run:
  dir: null       # the folder to write to. Default: runs/eval-results-<time>
