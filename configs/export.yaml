# espalier export ckpt=RUN [format=darknet] [key=value ...]
#
# Writes a checkpoint in another program's format: model.onnx with model.json, or darknet's .weights and .cfg files.
# For ONNX you can add the model's options from `espalier predict --help`, such as size and threshold. They are built
# into the graph.
#
# If the run used code of your own, add the --config-dir that it was trained with.

ckpt: null    # a checkpoint file, or a run folder for its best checkpoint
format: onnx  # onnx or darknet
source: null  # images on which the ONNX file is compared with predict. Default: two photos that come with scikit-learn
run:
  dir: null   # the folder to write to. Default: runs/export-<experiment>-<time>
