"""Score a checkpoint: python eval.py ckpt=RUN/checkpoints/best.ckpt [data.root=...]"""

from espalier.cli import main

if __name__ == "__main__":
    main("eval")
