"""Which settings may differ between a stopped run and the command that resumes it."""

from collections.abc import Collection

from espalier.settings import overrides
from espalier.settings.components import TARGET, Config
from espalier.settings.recipes import PATH_KEYS

_HARDWARE_KEYS = {
    "data.workers",
    "trainer.accelerator",
    "trainer.accumulate_grad_batches",
    "trainer.compile",
    "trainer.devices",
    "trainer.num_nodes",
    "trainer.precision",
}
# A release has changed the defaults of these, so the command that started a run may now give other values.
_KEYS_WITH_NEW_DEFAULTS = (
    "data.base_batch_size",
    "data.batch_size",
    "data.draw",
    "data.train_sizes",
    "model.candidates.softmax_weight",
    "model.completion.implications",
    "model.completion.least_gain",
    "model.images",
    "model.kernel.conditioning",
    "model.kernel.dimensions",
    "model.kernel.ridge",
    "model.optimizer.small_batch_power",
    "model.rescoring.structured.c",
    "model.rescoring.structured.nms_iou",
    "model.rescoring.structured.ranking",
    "model.start_objectness",
    "model.text_model",
    "trainer.sync_batchnorm",
)
_FAST_DETECTOR_GROUPS = (
    "data.augmentation.",
    "data.balance",
    "data.fit",
    "data.max_boxes",
    "data.size",
    "data.window",
    "model.anchors",
    "model.backbone_rate",
    "model.evaluation.",
    "model.layer_decay",
    "model.loss.",
    "model.neck.",
    "model.optimizer.",
    "trainer.max_epochs",
    "trainer.validations",
)


def settings_to_keep(stored: Config, config: Config, typed_keys: Collection[str]) -> Config:
    """The stored run's values that hold in place of today's defaults, by dotted key."""
    before = overrides.flatten(stored)
    now = overrides.flatten(config)
    changed_keys = list(_KEYS_WITH_NEW_DEFAULTS)
    if _is_fast_detector_with_anchors(before):
        changed_keys += [key for key in before if key.startswith(_FAST_DETECTOR_GROUPS)]
    untyped = [key for key in changed_keys if key in before and key in now and key not in typed_keys]
    return {key: before[key] for key in untyped if before[key] != now[key]}


def _is_fast_detector_with_anchors(stored: Config) -> bool:
    """Whether these flattened settings are of `yolo9000_fast` as format 2 had it. Most of its defaults have changed."""
    return stored.get("model.neck.fine_width", 0) is None


def conflicts(stored: Config, config: Config, fixed_paths: Collection[str] = ()) -> list[str]:
    """A phrase for each setting whose change would make it another run.

    Args:
        stored: The config in the run's checkpoint.
        config: The new one, in the same form.
        fixed_paths: The keys of files that may not have moved. Others may.
    """
    before = overrides.flatten(stored)
    now = overrides.flatten(config)
    removed_plug_ins = [key for key in before if key.endswith(TARGET) and key not in now]
    phrases = []
    for key in [*now, *removed_plug_ins]:
        old, new = before.get(key), now.get(key)
        if old != new and (key in fixed_paths or not _may_change(key, old, new)):
            phrases.append(f"{key} was {old} and is now {new}")
    return phrases


def _may_change(key: str, old: object, new: object) -> bool:
    """A file may move, but `none` is another setting."""
    if key in PATH_KEYS:
        return not {str(old), str(new)} & {"none", "supercategory"}
    return key in _HARDWARE_KEYS
