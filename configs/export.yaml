# espalier export ckpt=RUN/checkpoints/best.ckpt [format=darknet] [key=value ...]
#
# For ONNX, the options of `espalier predict`, such as size and threshold, are built into the graph.

ckpt: null
format: onnx  # or darknet
source: null  # images to check the ONNX file on. Default: two photographs that come with scikit-learn
run:
  dir: null   # default: runs/export-<experiment>-<time>
