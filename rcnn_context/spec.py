"""The model spec of R-CNN and of a rescorer alone."""

from espalier.checkpoints.spec import Spec


class ClassesSpec(Spec):
    classes: list[str]  # the names that class indices refer to
    category_ids: dict[str, str]  # COCO's id of each class, for its result files. Empty for other data
