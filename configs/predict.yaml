# python predict.py ckpt=RUN/checkpoints/best.ckpt source=photos/ [key=value ...]

ckpt: null
source: null       # a picture, a folder, or a pattern such as 'photos/**/*.jpg'
pictures: true     # also draw the predictions
batch_size: null   # default: 32 on a GPU, 2 on a CPU
accelerator: auto  # auto, cpu or cuda
precision: auto    # auto, 32, bf16 or 16
run:
  dir: null        # default: runs/predict-<experiment>-<time>
