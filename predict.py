"""Run a checkpoint on images: python predict.py ckpt=RUN/checkpoints/best.ckpt source=photos/"""

from espalier.cli import main

if __name__ == "__main__":
    main("predict")
