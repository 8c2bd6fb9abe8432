# espalier export ckpt=RUN/checkpoints/best.ckpt [format=darknet] [key=value ...]
#
# For ONNX, the options of `espalier predict`, such as size and threshold, are built into the graph.

ckpt: null
format: onnx  # or darknet
source: null  # images to check the ONNX file on. Default: two photographs that come with scikit-learn
run:
  dir: null   # default: runs/export-<experiment>-<time>

writers:
  yolo9000: {onnx: yolo9000.export.onnx_graph.detector_graph, darknet: yolo9000.darknet.model_files.write_darknet}
  darknet19: {onnx: yolo9000.export.onnx_graph.classifier_graph, darknet: yolo9000.darknet.model_files.write_darknet}
  annotation: {onnx: annotation.onnx_graph.tagger_graph}
