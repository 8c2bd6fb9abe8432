"""A run from start to finish: read the data, make the method, train, test, report."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytorch_lightning import Trainer, seed_everything

from espalier.checkpoints.checkpoint import Checkpoint, read_checkpoint
from espalier.checkpoints.run_folder import EVALUATION_OUTPUTS, TRAINING_OUTPUTS, RunFolder
from espalier.distributed import cluster, stopping
from espalier.distributed.ranks import rank_and_count
from espalier.errors import UserError
from espalier.io.cache import Cache
from espalier.io.console import say, say_error
from espalier.io.curves import read_curves
from espalier.io.files import write_json
from espalier.loading import splitters
from espalier.loading.indexing import indexing_into
from espalier.loading.splitting import Splitter
from espalier.method import Method
from espalier.report.page import write_report
from espalier.report.sections import Evaluation, Table
from espalier.settings.components import Config, build
from espalier.training.datamodule import DataModule
from espalier.training.loggers import WandbLogger, log_galleries
from espalier.training.saving import Saving
from espalier.training.trainer import check_trainer_settings, make_evaluator, make_trainer, sync_batch_norm

_LOST_PEER = "Connection (closed|reset) by peer|Broken pipe"  # gloo has no class for it


def train(config: Config, name: str) -> RunFolder:
    method = _method(config)
    with RunFolder.claimed(config["run"]["dir"], name, "train", TRAINING_OUTPUTS) as folder:
        _train(method, folder)
    return folder


def _train(method: Method, folder: RunFolder) -> None:
    config = method.run_config
    resumed = folder.checkpoint_to_resume(config)
    init_from = read_checkpoint(config["init_from"]) if config["init_from"] and not resumed else None
    data = read_data(config, splitters.for_training(method.cache, resumed, init_from))
    if resumed:
        data.keep_batch(resumed.data.get("batch_size"))
    first_step = resumed.step if resumed else 0
    trainer = make_trainer(config, folder, data, first_step, method.takes_steps)
    _prepare(method, data, resumed, init_from)
    sync_batch_norm(method, config, trainer, data.batch_size)
    folder.write_config(config)
    _announce(trainer, data, folder, resumed)

    savers = [callback for callback in trainer.callbacks if isinstance(callback, Saving)]  # type: ignore[attr-defined]
    every_minutes = min((saver.every_minutes for saver in savers), default=math.inf)
    with _closing_loggers(trainer, folder), _ending_with_any_rank(), stopping.watching(folder.path, every_minutes):
        if first_step < trainer.max_steps:
            _fit(trainer, method, data, folder.last if resumed else None)
        if trainer.max_steps:
            best = read_checkpoint(folder.best)
            method.load_weights(best)
            say(f"Going on with the weights of step {best.step:,}, which validated best.")
        trainer.test(method, datamodule=data, verbose=False)
        _report(trainer, config, _with_left_out(method.evaluation, data), folder)


def _announce(trainer: Trainer, data: DataModule, folder: RunFolder, resumed: Checkpoint | None) -> None:
    line = f"Resuming {folder.path}" if resumed else f"Starting {folder.path}"
    if trainer.max_steps:
        first_step = resumed.step if resumed else 0
        line += f": steps {first_step:,} to {trainer.max_steps:,}, of {data.batch_size} images each"
    say(f"{line} ({trainer.world_size} x {trainer.strategy.root_device.type}, {trainer.precision}).")
    if trainer.max_steps and data.batch_growth > 1:
        say(f"For these devices the batch has grown from {data.base_batch_size}, and the learning rate with it.")


def _fit(trainer: Trainer, method: Method, data: DataModule, resumed: Path | None) -> None:
    try:
        trainer.fit(method, datamodule=data, ckpt_path=resumed, weights_only=True)
    finally:
        # After an error in validation Lightning leaves the training workers alive, and Python would wait for them.
        trainer.fit_loop.teardown()


@contextmanager
def _ending_with_any_rank() -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if rank_and_count()[1] > 1:
            cluster.limit_shutdown()
        if not (isinstance(error, RuntimeError) and re.search(_LOST_PEER, str(error))):
            raise
        say_error("Another rank has stopped, so this one stops too.")
        raise SystemExit(1) from error


@contextmanager
def _closing_loggers(trainer: Trainer, folder: RunFolder) -> Iterator[None]:
    try:
        yield
    finally:
        for logger in trainer.loggers:
            if isinstance(logger, WandbLogger):
                logger.close(succeeded=folder.metrics.exists())


def evaluate(config: Config, checkpoint: Checkpoint) -> None:
    method, split = _method(config), config["split"]
    with RunFolder.claimed(config["run"]["dir"], f"eval-{config['experiment']}", "eval", EVALUATION_OUTPUTS) as folder:
        if folder.last.parent.exists():
            raise UserError(f"{folder.path} holds a training run. Choose another run.dir.")
        data = read_data(config, splitters.for_scoring(method.cache, checkpoint, split))
        _prepare(method, data, checkpoint)
        method.results = {stage: checkpoint.result(stage) for stage in method.stages()}
        trainer = make_evaluator(config, folder)

        method.is_scoring_own_validation = data.splitter.is_own_validation
        if method.is_scoring_own_validation and (evaluation := method.cross_validated()):
            say("The model was fitted on its validation images too, so these are its cross-validated figures.")
            evaluation = evaluation.with_caveats("val", data.splitter.caveats("test"))
        else:
            with _ending_with_any_rank():
                trainer.test(method, datamodule=data, verbose=False)
            evaluation = method.evaluation.as_validation() if split == "val" else method.evaluation
        folder.write_config(config)
        _report(trainer, config, _with_left_out(evaluation, data), folder)


def _method(config: Config) -> Method:
    if config["recipe"] == "sample":
        say("This is a sample run: a short schedule and a narrow network. For a full one, set data.root.")
    if not isinstance(config["seed"], int) or not 0 <= config["seed"] < 2**32:
        raise UserError(f"seed={config['seed']}: it should be a whole number from 0 to {2**32 - 1}.")
    seed_everything(config["seed"], verbose=False)
    method = build(config["model"], "model")
    method.run_config = config
    check_trainer_settings(config)
    return method


def read_data(config: Config, splitter: Splitter | None = None) -> Any:
    """Without a `splitter` the splits are drawn, and no image is looked at."""
    splitter = splitter or Splitter(Cache(config["cache"]["dir"]))
    with indexing_into(splitter.cache):
        data = build(config["data"], "data", seed=config["seed"], splitter=splitter)
    if "train" in splitter.used_splits:
        say(data.describe())
    else:
        for splits in splitter.splits.values():
            say(f"Scoring {len(splits.test):,} images ({splits.test.root}).")
    return data


def _prepare(
    method: Method, data: DataModule, checkpoint: Checkpoint | None, init_from: Checkpoint | None = None
) -> None:
    method.spec = checkpoint.spec if checkpoint else method.survey(data)
    method.assemble(data)
    if checkpoint:
        method.load_weights(checkpoint)
        method.results = dict(checkpoint.results)
    elif init_from:
        method.start_from(init_from)
    else:
        method.load_pretrained()


def _report(trainer: Trainer, config: Config, evaluation: Evaluation, folder: RunFolder) -> None:
    if not trainer.is_global_zero:
        return
    for logger in trainer.loggers:
        logger.log_metrics(evaluation.metrics, step=trainer.max_steps)
    log_galleries(trainer.loggers, evaluation, trainer.max_steps)
    curves = read_curves(folder.curves) if trainer.loggers else []
    write_report(folder.report, config, evaluation, curves)
    # Last, because this file marks the run as finished.
    write_json(folder.metrics, evaluation.metrics | ({"sample": 1} if config["recipe"] == "sample" else {}))
    for key, value in evaluation.headline():
        say(f"{key:<23} {value:.3f}")
    for caveat in evaluation.caveats:
        say(caveat.text)
    say(f"Report: {folder.report}")


def _with_left_out(evaluation: Evaluation, data: DataModule) -> Evaluation:
    if not (left_out := data.splitter.left_out):
        return evaluation
    table = Table(f"Images that were left out: {len(left_out):,}", ["split", "reason"], left_out)
    return replace(evaluation, sections=[table, *evaluation.sections])
