"""The config of `eval`: a checkpoint's own, with the user's changes."""

from espalier.distributed.devices import is_float32
from espalier.errors import UserError
from espalier.settings import overrides
from espalier.settings.catalog import Catalog
from espalier.settings.components import GROUPS, Config, shipped_config
from espalier.settings.recipes import with_absolute_paths


def evaluation_config(stored: Config, catalog: Catalog, typed: Config) -> Config:
    """The config to score a checkpoint with.

    Args:
        stored: The checkpoint's config.
        catalog: Decides whether the classes in it may be built.
        typed: The user's settings, by dotted key.
    """
    # The hardware is chosen anew, and nothing that a checkpoint says is passed to Lightning.
    trainer = shipped_config("trainer/default")
    if is_float32(stored.get("trainer", {}).get("precision")):  # any hardware can repeat metrics of float32
        trainer["precision"] = 32

    data = dict(stored["data"])
    if "data.root" in typed:  # sets that were named one by one would otherwise win over it
        for key in ("boxes", "labels"):
            if data.get(key) not in (None, "none"):
                data[key] = None
    model = dict(stored["model"])
    for group, key in ((model, "custom_loss"), (data, "custom_augmentation")):  # only training needs their code
        if key in group:
            group[key] = None

    defaults = stored | shipped_config("eval") | {"data": data, "model": model, "trainer": trainer}
    config = with_absolute_paths(overrides.apply(defaults, typed))
    if config["split"] not in ("test", "val"):
        raise UserError(f"split is test or val, not {config['split']}.")
    return config | {
        group: catalog.trusted(config, group, overrides.keys_set_by(typed)) for group in GROUPS if group in config
    }
