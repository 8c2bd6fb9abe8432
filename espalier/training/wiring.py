"""From a run's config to its objects: the method, the datamodule, callbacks and loggers."""

from pathlib import Path

from pytorch_lightning import Callback
from pytorch_lightning.loggers import Logger
from torch import nn

from espalier.backbones.factory import BackboneFactory
from espalier.checkpoints.run_folder import RunFolder
from espalier.errors import UserError
from espalier.io.cache import Cache
from espalier.io.console import say
from espalier.loading.splitting import Splitter
from espalier.method import Method
from espalier.settings.components import TARGET, Config, build
from espalier.settings.run import run_settings
from espalier.training.context import CustomLoss, RunContext
from espalier.training.datamodule import DataModule
from espalier.training.loggers import CsvLogger


def build_method(config: Config) -> Method:
    """The only place where a method is made. It has its context, but no networks yet: see `Method.set_up`."""
    settings = run_settings(config)
    model = dict(config["model"])
    custom_loss = _custom_loss(model.pop("custom_loss", None))
    method = build(model, "model")
    if not isinstance(method, Method):
        raise UserError(f"model._target_={model[TARGET]} should be a subclass of espalier's Method.")
    if custom_loss and not method.takes_steps:
        raise UserError("model.custom_loss would have no effect: this model takes no gradient steps. Leave it out.")

    data_root = config["data"].get("root")
    method.context = RunContext(
        settings=settings,
        cache=Cache(settings.cache.dir),
        build_backbone=BackboneFactory(config.get("backbone")),
        custom_loss=custom_loss,
        data_root=Path(data_root) if data_root else None,
        config=config,
    )
    return method


def _custom_loss(config: Config | None) -> CustomLoss | None:
    if config is None:
        return None
    loss = build(config, "model.custom_loss")
    if isinstance(loss, nn.Module) and any(weight.requires_grad for weight in loss.parameters()):
        raise UserError(
            "model.custom_loss has weights, which would be neither trained nor saved. Put them in a method."
        )
    return loss


def build_callbacks(configs: dict[str, Config | None]) -> list[Callback]:
    """Those under `callbacks`. One that is set to null is left out."""
    return [build(config, f"callbacks.{name}") for name, config in configs.items() if config]


def build_loggers(config: Config, folder: RunFolder, first_step: int) -> list[Logger]:
    """Every run writes `metrics.csv`. The group `logger` may add another logger."""
    loggers: list[Logger] = [CsvLogger(folder.curves, first_step)]
    if config["logger"]:
        loggers.append(build(config["logger"], "logger", folder=folder.path, config=config))
    return loggers


def read_data(config: Config, splitter: Splitter | None = None) -> DataModule:
    """Read the records, and say what was found. Without a `splitter` the splits are drawn, and no image is opened."""
    settings = run_settings(config)
    splitter = splitter or Splitter(Cache(settings.cache.dir))
    data = build(config["data"], "data", seed=settings.seed, splitter=splitter)
    if "train" in splitter.used_splits:
        say(data.describe())
    else:
        for splits in splitter.splits.values():
            say(f"Scoring {len(splits.test):,} images ({splits.test.root}).")
    return data
