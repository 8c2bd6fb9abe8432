"""The settings of `predict`, `export` and `espalier.load`: a command's own, the hardware's and the predictor's."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, PositiveInt

from espalier.settings import overrides
from espalier.settings.catalog import Catalog
from espalier.settings.components import TARGET, Config, shipped_config
from espalier.settings.run import FolderSettings
from espalier.settings.validation import Settings, naming_keys


class Hardware(Settings):
    batch_size: PositiveInt | None
    accelerator: str
    precision: str | int
    cache: FolderSettings


class CommandSettings(Settings):
    """What a command does with a predictor. Its defaults are in the config file of the command's name."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    ckpt: str
    source: object
    run: FolderSettings

    @classmethod
    def dotted_keys(cls) -> list[str]:
        return [*(key for key in cls.model_fields if key != "run"), "run.dir"]

    @classmethod
    def take(cls, command: str, typed: Config) -> Self:
        """The command's settings. Their keys are removed from `typed`, which leaves those of the predictor."""
        defaults = shipped_config(command)
        defaults = {key: defaults[key] for key in cls.model_fields}
        own = {key: typed.pop(key) for key in cls.dotted_keys() if key in typed}
        with naming_keys(""):
            return cls(**overrides.apply(defaults, own))


class PredictSettings(CommandSettings):
    source: str | Annotated[list[str], Field(min_length=1)] | None
    pictures: bool
    format: Literal["coco", "voc", "xmp"] | None
    annotations: Path | None


class ExportSettings(CommandSettings):
    source: str | None
    format: str


def result_format(name: str) -> tuple[str, Config]:
    """The import path of a result format's writer, and the predictor's options that suit being scored."""
    results = shipped_config("predict")["results"]
    return results[name], results["defaults"]


@dataclass(frozen=True)
class PredictorConfig:
    target: str
    options: Config
    hardware: Hardware
    backbone: Config | None
    typed_keys: Collection[str]
    results: Config | None  # the import paths of a reader and a writer, if it takes result files in place of images

    @classmethod
    def of(cls, stored: Config, catalog: Catalog, typed: Config, command_keys: Collection[str] = ()) -> Self:
        """Lay the user's settings over the predictor's defaults.

        Args:
            stored: The checkpoint's config.
            catalog: Finds the predictor, and decides whether the backbone may be built.
            typed: The user's settings, by dotted key.
            command_keys: Other settings that the caller has taken. A message about an unknown key lists them too.
        """
        options = catalog.predictor_config(stored["model"][TARGET])
        target = options.pop(TARGET)
        results = options.pop("results", None)
        of_predict = shipped_config("predict")
        defaults = options | {key: of_predict[key] for key in Hardware.model_fields}
        if "backbone" in stored:
            defaults["backbone"] = stored["backbone"]

        _refuse_unused(typed, known_groups={*defaults, *(key.partition(".")[0] for key in command_keys)})
        config = overrides.apply(dict.fromkeys(command_keys) | defaults, typed)

        with naming_keys(""):
            hardware = Hardware(**{key: config[key] for key in Hardware.model_fields})
        return cls(
            target=target,
            options={key: config[key] for key in options},
            hardware=hardware,
            backbone=catalog.trusted(config, "backbone", overrides.keys_set_by(typed))
            if "backbone" in stored
            else None,
            typed_keys=set(typed),
            results=results,
        )


def _refuse_unused(typed: Config, known_groups: set[str]) -> None:
    only_of_predict = shipped_config("predict").keys() - known_groups
    reasons = dict.fromkeys(only_of_predict, "it belongs to the command `espalier predict`")
    reasons["results"] = "a result format's defaults give way to threshold= and nms= themselves"
    reasons["backbone.weights"] = "the weights come from the checkpoint"
    overrides.refuse_unused(typed, reasons)
