"""The model specs of R-CNN and of a rescorer alone."""

from espalier.checkpoints.spec import Spec


class ClassesSpec(Spec):
    classes: list[str]  # the names that class indices refer to
    category_ids: dict[str, str]  # COCO's id of each class, for its result files. Empty for other data


class RescoreSpec(ClassesSpec):
    detector_count: int
    sees_images: bool  # then the checkpoint holds a backbone
    ids_are_names: bool  # whether the results called each image by its file's name
