# espalier eval ckpt=RUN [key=value ...]
#
# Scores a checkpoint, and writes metrics.json and report.html. By default it uses the test images of its training run.
#
# The settings under `data` and `model` come from the checkpoint, and you can change them:
#   data.root=/datasets data.size=416 model.evaluation.nms_iou=0.5
# The hardware settings do not come from it. trainer.devices, trainer.accelerator and trainer.precision have their
# usual defaults, except that a run that was trained with trainer.precision=32 is also scored in float32.
#
# If the run used code of your own, add the --config-dir that it was trained with.

ckpt: null   # a checkpoint file, or a run folder for its best checkpoint
split: test  # the images to score: test or val
add_classes: null  # for a detector, classes to find from their names alone: [zebra,okapi], or a hierarchy file
run:
  dir: null  # the folder to write to. Default: runs/eval-<experiment>-<time>
cache:
  dir: null  # where computed features are kept. Default: espalier in the user's cache folder
