"""The shipped defaults, for the few places that need them outside a composed config."""

from espalier.settings.components import TARGET, Config, shipped_config
from espalier.settings.validation import Settings


def default_settings[Group: Settings](kind: type[Group], name: str) -> Group:
    """The values that `configs/<name>.yaml` gives to the fields of `kind`, validated."""
    config = shipped_config(name)
    return kind(**{key: config[key] for key in kind.model_fields})


def default_group(name: str) -> Config:
    """A group such as `backbone/darknet` as a checkpoint would store it, for a checkpoint that we did not train."""
    config = shipped_config(name) | {TARGET: name}
    config.pop("sample", None)
    return config


def box_formats() -> dict[str, str]:
    """The import path of each reader of box sets, in the order in which they are tried."""
    return shipped_config("box_formats")


def checked_experiments() -> list[list[str]]:
    """The command-line words of each experiment that `espalier check` tries, in order, when the user names none."""
    return shipped_config("check")["tried"]
