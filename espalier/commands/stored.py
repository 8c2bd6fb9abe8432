"""What `eval` and `predict` share: their settings are laid over those of a checkpoint."""

from typing import Any

from espalier.checkpoints.checkpoint import Checkpoint, read_checkpoint
from espalier.commands.usage import print_help
from espalier.errors import UserError
from espalier.settings import overrides


def open_checkpoint(arguments: list[str], *help_files: str) -> tuple[Checkpoint, dict[str, Any]]:
    """The checkpoint that `ckpt=` names, and all typed values. `--help` prints the configs that match `help_files`."""
    print_help(arguments, *help_files, "foreign.yaml")
    typed = overrides.parse(arguments)
    if not typed.get("ckpt"):
        raise UserError("Name a checkpoint: ckpt=RUN/checkpoints/best.ckpt")
    return read_checkpoint(str(typed["ckpt"]), typed), typed
