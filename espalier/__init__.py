"""Espalier trains vision models that know how labels relate. This package holds what the methods share.

The functions here import PyTorch only when they are called, so that `espalier --help` answers at once.
"""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from espalier.api import Run

# A wheel holds `espalier.data` and `espalier.configs` in this folder. A checkout holds them beside it.
if not (Path(__file__).parent / "configs").is_dir():
    __path__.append(str(Path(__file__).parents[1]))

AnyPath = str | PathLike[str]


def train(*words: str, config_dir: AnyPath | None = None, **settings: Any) -> Run:
    """Train, as `espalier train` does.

    Args:
        words: Settings as on the command line, such as `"data.root=/datasets"`.
        config_dir: Your own folder of configs and code, as with `--config-dir`.
        settings: Settings as Python values. A dict stands for a group, as in `data={"root": "/datasets"}`.

    Returns:
        The finished run, with its `metrics`. It can be passed to `evaluate` and `load`.
    """
    from espalier import api

    return api.train(api.command_line(words, config_dir, settings))


def evaluate(path: AnyPath, *words: str, config_dir: AnyPath | None = None, **settings: Any) -> Run:
    """Score a checkpoint or a run folder, as `espalier eval` does. The other arguments are those of `train`."""
    from espalier import api

    return api.evaluate(api.command_line(words, config_dir, {"ckpt": Path(path)} | settings))


def load(path: AnyPath, config_dir: AnyPath | None = None, **options: Any) -> Any:
    """A checkpoint or a run folder as a function from images to predictions: see `espalier.inference.model.Model`.

    Args:
        path: A run folder stands for its best checkpoint.
        config_dir: The `--config-dir` that it was trained with, if it has a backbone or a method of your own.
        options: Those of `espalier predict`, such as `threshold`.
    """
    from espalier.inference import model

    return model.load(path, [] if config_dir is None else [Path(config_dir).expanduser()], options)
