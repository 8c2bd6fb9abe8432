"""What `eval`, `predict`, `export` and `check ckpt=` share: their settings are laid over those of a checkpoint."""

from typing import NamedTuple

from espalier.checkpoints.checkpoint import Checkpoint, read_checkpoint
from espalier.commands.usage import print_help
from espalier.errors import UserError
from espalier.settings import overrides
from espalier.settings.catalog import Catalog, take_config_folders
from espalier.settings.components import Config


class Request(NamedTuple):
    checkpoint: Checkpoint
    catalog: Catalog
    typed: Config  # the user's settings, by dotted key


def read_request(arguments: list[str], *help_files: str) -> Request:
    """Open the checkpoint that `ckpt=` names. `--help` prints the config files that match `help_files`."""
    print_help(arguments, *help_files, "foreign.yaml")
    folders, words = take_config_folders(arguments)
    typed = overrides.parse(words)
    if not typed.get("ckpt"):
        raise UserError("Name a checkpoint: ckpt=RUN/checkpoints/best.ckpt, or just the run's folder: ckpt=RUN")
    return Request(read_checkpoint(str(typed["ckpt"]), typed), Catalog(folders), typed)
