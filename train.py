"""Train a model: python train.py experiment=yolo9000 [key=value ...]"""

from espalier.cli import main

if __name__ == "__main__":
    main("train")
