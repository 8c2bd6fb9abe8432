"""`espalier eval`: score a checkpoint on images that it has not learnt from."""

from espalier.commands.stored import open_checkpoint
from espalier.distributed.devices import is_float32
from espalier.errors import UserError
from espalier.settings import overrides
from espalier.settings.components import GROUPS, shipped_config, trusted
from espalier.settings.recipes import with_absolute_paths


def main(arguments: list[str]) -> None:
    checkpoint, typed = open_checkpoint(arguments, "eval.yaml")
    # The hardware is chosen anew, and nothing that a checkpoint says is passed to Lightning.
    defaults = checkpoint.config | shipped_config("eval") | {"trainer": shipped_config("trainer/default")}
    if is_float32(checkpoint.config.get("trainer", {}).get("precision")):  # any hardware can repeat such figures
        defaults["trainer"] = defaults["trainer"] | {"precision": 32}
    if "data.root" in typed:  # sets that were named one by one would otherwise win over it
        defaults["data"] = defaults["data"] | {
            key: None for key in ("boxes", "labels") if defaults["data"].get(key) not in (None, "none")
        }
    config = with_absolute_paths(overrides.apply(defaults, typed))
    if config["split"] not in ("test", "val"):
        raise UserError(f"split is test or val, not {config['split']}.")
    config |= {group: trusted(config, group, typed) for group in GROUPS if group in config}

    from espalier.training.lifecycle import evaluate

    evaluate(config, checkpoint)
