"""What `eval` and `predict` share: their settings are laid over those of a checkpoint."""

from typing import Any

from espalier import overrides
from espalier.checkpoints import Checkpoint, read_checkpoint
from espalier.commands.usage import print_help
from espalier.components import Config, with_target
from espalier.errors import UserError


def open_checkpoint(arguments: list[str], *help_files: str) -> tuple[Checkpoint, dict[str, Any]]:
    """The checkpoint that `ckpt=` names, and all typed values. `--help` prints the configs that match `help_files`."""
    print_help(arguments, *help_files, "foreign.yaml")
    typed = overrides.parse(arguments)
    if not typed.get("ckpt"):
        raise UserError("Name a checkpoint: ckpt=RUN/checkpoints/best.ckpt")
    return read_checkpoint(str(typed["ckpt"]), typed), typed


def trusted(config: Config, group: str, typed: dict[str, Any]) -> Config:
    """A group ready to be built. Only a `_target_` that the user typed may be a class that is not ours."""
    return config[group] if f"{group}._target_" in typed else with_target(config, group)
