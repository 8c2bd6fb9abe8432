"""The checkpoint format: Lightning's, with an `espalier` entry. Tensors and plain data only."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from espalier.checkpoints.migrations import migrate_checkpoint
from espalier.errors import UserError
from espalier.io.tensor_files import read_tensors, write_tensors
from espalier.settings.components import Config, build, shipped_config, with_names
from espalier.settings.migrations import FORMAT_VERSION

BEST_CHECKPOINT = Path("checkpoints", "best.ckpt")  # in a run folder
_STORED_KEYS = ("experiment", "recipe", "seed", "data", "model", "backbone", "trainer")


@dataclass(frozen=True)
class Checkpoint:
    config: Config  # with names for `_target_`s: see `espalier.settings.components`
    spec: dict[str, Any]  # what the method drew from its data: tree, anchors, class names
    weights: dict[str, torch.Tensor]
    step: int
    results: dict[str, Any]  # of the stages that follow gradient training, as far as they have got
    data: dict[str, Any] = field(default_factory=dict)  # the run's batch size and splits, from format 3 on

    @property
    def method(self) -> str:
        return self.config["model"]["_target_"].removeprefix("model/")

    def result(self, stage: str) -> Any:
        if stage not in self.results:
            raise UserError(
                f"The checkpoint's run stopped before its stage '{stage}'. Resume it with the same run.dir."
            )
        return self.results[stage]

    def load_into(self, network: torch.nn.Module, prefix: str) -> None:
        try:
            network.load_state_dict(
                {key[len(prefix) :]: value for key, value in self.weights.items() if key.startswith(prefix)}
            )
        except RuntimeError as error:
            raise UserError(
                "The checkpoint's network differs. Use the backbone and model settings that it had."
            ) from error


def stored_config(config: Config) -> Config:
    return with_names({key: config[key] for key in _STORED_KEYS if key in config})


def header(config: Config, spec: dict[str, Any], results: dict[str, Any], data: dict[str, Any]) -> dict[str, Any]:
    """What we add to Lightning's checkpoint."""
    return {
        "espalier": {
            "format": FORMAT_VERSION,
            "config": stored_config(config),
            "blueprint": spec,
            "results": results,
            "data": data,
        }
    }


def amend_checkpoint(path: Path, changes: dict[str, Any], weights: dict[str, torch.Tensor] | None) -> None:
    """With `weights`, a new one is made: for a method that takes no steps, Lightning writes none."""
    content = read_tensors(path) if weights is None else {"state_dict": weights, "global_step": 0}
    write_tensors(path, content | changes)


def read_checkpoint(path: str | Path, typed: Config | None = None) -> Checkpoint:
    """Tensors are mapped: a command holds in memory only those that it uses.

    Args:
        path: A checkpoint file, another program's weights file, or a run folder, which stands for its best checkpoint.
        typed: The user's settings. The reader of another program's file takes its own options out of these.
    """
    path = Path(path).expanduser()
    if path.is_dir():
        path = path / BEST_CHECKPOINT
    if not path.is_file():
        raise UserError(f"There is no checkpoint file at {path}. A run keeps them as RUN/checkpoints/best.ckpt.")
    if foreign := shipped_config("foreign").get(path.suffix.lower()):
        options = {key: typed.pop(key) for key in foreign if typed and key in typed and key != "_target_"}
        return build(foreign | options, "", path=path)
    content = read_tensors(path, mapped=True)
    if not isinstance(content, dict) or "espalier" not in content:
        raise UserError(f"{path} was not written by Espalier.")
    ours = content["espalier"]
    if ours["format"] > FORMAT_VERSION:
        raise UserError(f"{path} has format {ours['format']}; this release reads up to {FORMAT_VERSION}. Upgrade it.")
    migrate_checkpoint(content)
    weights, step = content["state_dict"], content["global_step"]
    return Checkpoint(ours["config"], ours["blueprint"], weights, step, ours["results"], ours["data"])
