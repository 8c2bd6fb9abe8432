"""A run from start to finish: read the data, make the method, train, test, report."""

import math
import re
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace

from pytorch_lightning import Trainer, seed_everything

from espalier.checkpoints.checkpoint import Checkpoint, read_checkpoint
from espalier.checkpoints.run_folder import EVALUATION_OUTPUTS, TRAINING_OUTPUTS, RunFolder
from espalier.diagnosis.results import advice_from_curves, write_results
from espalier.distributed import cluster, stopping
from espalier.distributed.ranks import rank_and_count
from espalier.errors import UserError
from espalier.io.console import say, say_error
from espalier.io.curves import read_curves
from espalier.loading import splitters
from espalier.loading.data_sets import Split
from espalier.method import Method
from espalier.report.sections import Evaluation, Table
from espalier.settings.components import Config, with_names
from espalier.training.context import RunContext
from espalier.training.datamodule import DataModule
from espalier.training.deadline import Deadline
from espalier.training.loggers import WandbLogger, log_galleries
from espalier.training.saving import Saving
from espalier.training.trainer import fit, make_evaluator, make_trainer, sync_batch_norm
from espalier.training.wiring import build_callbacks, build_loggers, build_method, read_data

_LOST_PEER = "Connection (closed|reset) by peer|Broken pipe"  # gloo has no class for it


def train(config: Config, typed_keys: Collection[str], sweep_job: int | None = None) -> RunFolder:
    """Start or resume a training run.

    Args:
        config: As `espalier.settings.recipes.settle` gives it.
        typed_keys: The settings that the user set.
        sweep_job: The number of a sweep's job, which goes into a new folder's name.
    """
    method = _start(config)
    settings = method.context.settings
    stem = str(settings.experiment) if sweep_job is None else f"{settings.experiment}-{sweep_job}"
    with RunFolder.claimed(settings.run.dir, stem, "train", TRAINING_OUTPUTS) as folder:
        resumed = folder.checkpoint_to_resume()
        if resumed:
            method = build_method(folder.continued_config(resumed, config, typed_keys))
        _train(method, folder, resumed)
    return folder


def _train(method: Method, folder: RunFolder, resumed: Checkpoint | None) -> None:
    started = time.monotonic()
    config = method.context.config
    settings = method.context.settings
    first_step = resumed.step if resumed else 0
    init_from = read_checkpoint(settings.init_from) if settings.init_from and not resumed else None

    data = read_data(config, splitters.for_training(method.cache, resumed, init_from))
    if resumed:
        data.keep_batch(resumed.data.get("batch_size"))
    callbacks = build_callbacks(config["callbacks"])
    intervals = [callback.every_minutes for callback in callbacks if isinstance(callback, Saving)]
    if method.takes_steps and not intervals:
        raise UserError("Without its saving callback, the run would keep no weights. Leave that one under callbacks.")
    if minutes := settings.trainer.max_minutes:
        callbacks.insert(0, Deadline(minutes, started))
    loggers = build_loggers(config, folder, first_step)
    trainer = make_trainer(settings.trainer, folder, data, callbacks, loggers, method.takes_steps)

    method.set_up(data, resumed)
    if minutes and method.stages():
        raise UserError("trainer.max_minutes cannot shorten the stages that this method ends with. Leave it out.")
    if init_from:
        method.start_from(init_from)
    elif not resumed:
        method.load_pretrained()
    sync_batch_norm(method, settings.trainer, trainer, data.batch_size)
    folder.write_config(config)
    _announce(trainer, data, folder, resumed)

    watching_signals = stopping.watching(folder.path, min(intervals, default=math.inf))
    with _closing_loggers(trainer, folder), _ending_with_any_rank(), watching_signals:
        if first_step < trainer.max_steps:
            fit(trainer, method, data, folder.last if resumed else None)
        if trainer.max_steps:
            best = read_checkpoint(folder.best)
            method.load_weights(best)
            say(f"Going on with the weights of step {best.step:,}, which validated best.")
        trainer.test(method, datamodule=data, verbose=False)
        _report(trainer, method.context, _with_left_out(method.evaluation, data), folder)


def _announce(trainer: Trainer, data: DataModule, folder: RunFolder, resumed: Checkpoint | None) -> None:
    line = f"Resuming {folder.path}" if resumed else f"Starting {folder.path}"
    if trainer.max_steps:
        first_step = resumed.step if resumed else 0
        line += f": steps {first_step:,} to {trainer.max_steps:,}, of {data.batch_size} images each"
    say(f"{line} ({trainer.world_size} x {trainer.strategy.root_device.type}, {trainer.precision}).")
    if trainer.max_steps and data.batch_growth > 1:
        say(f"For these devices the batch has grown from {data.base_batch_size}, and the learning rate with it.")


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


def evaluate(config: Config, checkpoint: Checkpoint, split: Split) -> RunFolder:
    """Score a checkpoint. `config` is the checkpoint's own, with the user's changes."""
    method = _start(config)
    settings = method.context.settings
    with RunFolder.claimed(settings.run.dir, f"eval-{settings.experiment}", "eval", EVALUATION_OUTPUTS) as folder:
        if folder.last.parent.exists():
            raise UserError(f"{folder.path} holds a training run. Choose another run.dir.")
        if settings.add_classes is not None:
            method.add_classes(settings.add_classes)
        data = read_data(config, splitters.for_scoring(method.cache, checkpoint, split))
        method.set_up(data, checkpoint)
        for stage in method.stages():
            checkpoint.result(stage)  # refuses an unfinished run
        trainer = make_evaluator(settings.trainer, folder)

        if data.splitter.is_own_validation and (evaluation := method.cross_validated()):
            say("The model was fitted on its validation images too, so these are its cross-validated metrics.")
            evaluation = evaluation.with_caveats("val", data.splitter.caveats("test"))
        else:
            with _ending_with_any_rank():
                trainer.test(method, datamodule=data, verbose=False)
            evaluation = method.evaluation.as_validation() if split == "val" else method.evaluation
        folder.write_config(config)
        _report(trainer, method.context, _with_left_out(evaluation, data), folder)
    return folder


def _start(config: Config) -> Method:
    method = build_method(config)
    settings = method.context.settings
    settings.check_hardware()
    if settings.is_sample:
        say("This is a sample run: a short schedule and a narrow network. For a full one, set data.root.")
    seed_everything(settings.seed, verbose=False)
    return method


def _report(trainer: Trainer, context: RunContext, evaluation: Evaluation, folder: RunFolder) -> None:
    if not trainer.is_global_zero:
        return
    for logger in trainer.loggers:
        logger.log_metrics(evaluation.metrics, step=trainer.max_steps)
    log_galleries(trainer.loggers, evaluation, trainer.max_steps)
    curves = read_curves(folder.curves) if trainer.loggers else []
    sample_mark = {"sample": 1.0} if context.settings.is_sample else {}
    evaluation = replace(evaluation, advice=[*advice_from_curves(curves), *evaluation.advice])
    write_results(folder, str(context.settings.experiment), with_names(context.config), evaluation, curves, sample_mark)


def _with_left_out(evaluation: Evaluation, data: DataModule) -> Evaluation:
    if not (left_out := data.splitter.left_out):
        return evaluation
    table = Table(f"Images that were left out: {len(left_out):,}", ["split", "reason"], left_out)
    return replace(evaluation, sections=[table, *evaluation.sections])
