"""The config of `eval` and of `check ckpt=`: a checkpoint's own, with the user's changes."""

from espalier.distributed.devices import is_float32
from espalier.errors import UserError
from espalier.settings import overrides
from espalier.settings.catalog import Catalog
from espalier.settings.components import GROUPS, Config, shipped_config
from espalier.settings.recipes import with_absolute_paths

MOST_FOLDS = 20
_RECIPE_KEYS = ("freeze_batch_norm", "gradient_clip_val")  # under `trainer`


def evaluation_config(stored: Config, catalog: Catalog, typed: Config, trains: bool = False) -> Config:
    """The config to score a checkpoint with.

    Args:
        stored: The checkpoint's config.
        catalog: Decides whether the classes in it may be built.
        typed: The user's settings, by dotted key.
        trains: Whether new models will be trained with it too.
    """
    # The hardware is chosen anew, and a checkpoint cannot pass what it likes to Lightning.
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
        if key in group and not trains:
            group[key] = None
    if trains:
        trainer |= {key: value for key, value in stored.get("trainer", {}).items() if key in _RECIPE_KEYS}

    defaults = stored | shipped_config("eval") | {"data": data, "model": model, "trainer": trainer}
    config = with_absolute_paths(overrides.apply(defaults, typed))
    if config["split"] not in ("test", "val"):
        raise UserError(f"split is test or val, not {config['split']}.")
    return config | {
        group: catalog.trusted(config, group, overrides.keys_set_by(typed)) for group in GROUPS if group in config
    }


def label_check_config(stored: Config, catalog: Catalog, typed: Config) -> Config:
    """As for an evaluation, with the key `folds`."""
    typed = dict(typed)
    folds = typed.pop("folds", shipped_config("check")["folds"])
    if type(folds) is not int or folds == 1 or not 0 <= folds <= MOST_FOLDS:
        raise UserError(f"folds is 0, or from 2 to {MOST_FOLDS}, not {folds}.")
    reasons = {
        "add_classes": "only the classes that were trained are checked",
        "split": "the labels of all splits are checked",
        "trainer.devices": "labels are checked on one device",
        "trainer.num_nodes": "labels are checked on one device",
        "trainer.max_epochs": "trainer.max_steps sets the length for each fold",
        "trainer.max_minutes": "trainer.max_steps sets the length for each fold",
    }
    overrides.refuse_unused(typed, reasons)
    if stored["data"].get("memorise"):
        raise UserError("A run of debug=memorise has learnt a few images by heart, and cannot judge labels.")
    return evaluation_config(stored, catalog, typed, trains=folds > 0) | {"folds": folds}


def results_config(typed: Config) -> Config:
    """The config to score another detector's results with. `data.detections`, as `train` has it, is taken too."""
    typed = {"detections" if key == "data.detections" else key: value for key, value in typed.items()}
    config = with_absolute_paths(overrides.apply(shipped_config("eval_results"), typed))
    if not (config["detections"] and config["data"]["root"]):
        raise UserError("Name both the results and their ground truth: detections=PATH data.root=PATH")
    if config["threshold"] is not None and type(config["threshold"]) not in (int, float):
        raise UserError(f"threshold is a number, not {config['threshold']}.")
    return config
