"""Predictions for every labelled image, each from a model that has not learnt from that image."""

import math
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from pytorch_lightning import seed_everything

from espalier.checkpoints.checkpoint import Checkpoint
from espalier.checkpoints.run_folder import RunFolder
from espalier.diagnosis.held_out import HeldOut
from espalier.errors import UserError
from espalier.io.console import say
from espalier.loading.folds import CheckedPart, NothingToCheckError
from espalier.settings.components import Config, build
from espalier.training.trainer import fit, make_evaluator, make_trainer
from espalier.training.wiring import build_method


def predict_held_out(config: Config, checkpoint: Checkpoint, fold_count: int) -> list[HeldOut]:
    """The checkpoint judges the images that it has not seen. For the others, a new model is trained for each fold.

    Unless the user sets `trainer.max_steps`, each of these models takes as many epochs as the checkpoint did.
    """
    if fold_count and not (checkpoint.step or config["trainer"]["max_steps"]) and build_method(config).takes_steps:
        raise UserError(
            "The checkpoint does not say how long it was trained. Set trainer.max_steps for the model of each fold, "
            "or set folds=0 to check only the test images."
        )
    steps = config["trainer"]["max_steps"] or max(1, math.ceil(checkpoint.step * (1 - 1 / max(1, fold_count))))
    trainer = config["trainer"] | {"max_steps": steps, "limit_val_batches": 0}
    config = config | {"trainer": trainer}
    held_out = []
    for fold in (None, *range(fold_count)):
        with suppress(NothingToCheckError), TemporaryDirectory() as scratch:
            held_out += _predict_part(config, checkpoint, fold, fold_count, RunFolder(Path(scratch)))
    return held_out


def _predict_part(
    config: Config, checkpoint: Checkpoint, fold: int | None, fold_count: int, scratch: RunFolder
) -> list[HeldOut]:
    method = build_method(config)
    method.checks_labels = True
    settings = method.context.settings
    settings.check_hardware()
    seed_everything(settings.seed, verbose=False)
    splitter = CheckedPart(method.cache, checkpoint, fold, fold_count)
    data = build(config["data"], "data", seed=settings.seed, splitter=splitter)
    image_count = sum(len(splits.test) for splits in splitter.splits.values())

    if fold is None:
        say(f"The checkpoint judges the {image_count:,} images that it has not learnt from.")
        method.set_up(data, checkpoint)
        for stage in method.stages():
            checkpoint.result(stage)  # refuses an unfinished run
        trainer = make_evaluator(settings.trainer, scratch)
    else:
        say(f"Fold {fold + 1} of {fold_count}: a new model learns from the other images, to judge {image_count:,}.")
        trainer = make_trainer(settings.trainer, scratch, data, [], [], method.takes_steps)
        method.set_up_like(data, checkpoint)
        method.load_pretrained()
        if trainer.max_steps:
            fit(trainer, method, data, resumed=None)
    trainer.test(method, datamodule=data, verbose=False)
    return method.held_out
