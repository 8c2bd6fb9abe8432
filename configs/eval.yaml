# python eval.py ckpt=RUN/checkpoints/best.ckpt [key=value ...]
#
# The settings under `data` and `model` are the checkpoint's own, and any of them can be changed:
#   data.root=/datasets data.size=416 model.evaluation.nms_iou=0.5
# So can trainer.devices, trainer.accelerator and trainer.precision. These are chosen anew, unless the run asked for 32.

ckpt: null
split: test  # or val
run:
  dir: null  # default: runs/eval-<experiment>-<time>
cache:
  dir: null
