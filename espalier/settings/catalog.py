"""Which classes a checkpoint may build: ours, and those that the user's own config folders name.

A checkpoint can come from a stranger, so an import path in it is never followed on its word alone.
"""

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from pathlib import Path

import yaml

from espalier.errors import UserError
from espalier.io.files import read_text
from espalier.settings import overrides
from espalier.settings.components import (
    CONFIGS,
    GROUPS,
    TARGET,
    Config,
    make_importable,
    shipped_config,
    shipped_targets,
)

FOLDER_FLAGS = ("--config-dir", "-cd")
# Only these are searched. The folder may also hold run folders, whose `config.yaml` the user did not write.
_SEARCHED_GROUPS = (*GROUPS, "experiment")


def take_config_folders(arguments: Sequence[str]) -> tuple[list[Path], list[str]]:
    """The folders that `--config-dir` names on a command line, and all its other words."""
    folders, others = [], []
    words = iter(arguments)
    for word in words:
        flag, _, folder = word.partition("=")
        if flag not in FOLDER_FLAGS:
            others.append(word)
        elif folder := folder or next(words, ""):
            folders.append(Path(folder).expanduser())
        else:
            raise UserError(f"{flag} needs a folder.")
    return folders, others


class Catalog:
    """Our config files, and those in the user's folders. The Python modules in these folders become importable."""

    def __init__(self, folders: Sequence[Path] = ()) -> None:
        for folder in folders:
            if not folder.is_dir():
                raise UserError(f"--config-dir {folder} is not a folder.")
        self.folders = folders
        make_importable(folders)

    def trusted(self, config: Config, group: str, typed_keys: Collection[str] = ()) -> Config:
        """One group of a checkpoint's config, once every class in it is known to be safe to build.

        Args:
            config: The checkpoint's config, with the user's overrides applied.
            group: `data`, `model` or `backbone`.
            typed_keys: The keys of those overrides. A `_target_` that the user typed is trusted.
        """
        for key, target in _targets_in(config[group], f"{group}.").items():
            is_ours = key == f"{group}.{TARGET}" and target in shipped_targets() and target.startswith(f"{group}/")
            if not (is_ours or key in typed_keys or target in self._own_targets):
                raise UserError(
                    f"The checkpoint's {key.removesuffix(f'.{TARGET}')} is {target}, which is not part of Espalier. "
                    f"Add the --config-dir that it was trained with or, if you trust it, {key}={target}."
                )
        return config[group]

    def predictor_config(self, model_target: str) -> Config:
        """The class and the default options of a method's predictor: `predictor/NAME.yaml` for `model/NAME.yaml`."""
        for file in self._own_files("model"):
            predictor_file = file.parents[1] / "predictor" / file.name
            if _read(file).get(TARGET) == model_target and predictor_file.is_file():
                return _read(predictor_file)
        name = model_target.removeprefix("model/")
        if model_target in shipped_targets() and (CONFIGS / "predictor" / f"{name}.yaml").is_file():
            return shipped_config(f"predictor/{name}")
        raise UserError(
            f"The checkpoint's method is {name}, which has no predictor in this release. For a method of your own, "
            "add --config-dir with the folder that holds its model/NAME.yaml and predictor/NAME.yaml."
        )

    @cached_property
    def _own_targets(self) -> set[str]:
        files = [file for group in _SEARCHED_GROUPS for file in self._own_files(group)]
        return {target for file in files for target in _targets_in(_read(file)).values()}

    def _own_files(self, group: str) -> Iterator[Path]:
        for folder in self.folders:
            yield from sorted((folder / group).rglob("*.yaml"))


def _targets_in(config: Config, prefix: str = "") -> dict[str, str]:
    """Every `_target_` at any depth, by its dotted key."""
    values = overrides.flatten(config, prefix)
    return {key: str(value) for key, value in values.items() if key.rpartition(".")[2] == TARGET}


def _read(file: Path) -> Config:
    try:
        content = yaml.safe_load(read_text(file))
    except yaml.YAMLError as error:
        raise UserError(f"{file} is not valid YAML: {' '.join(str(error).split())}") from error
    return content if isinstance(content, dict) else {}
