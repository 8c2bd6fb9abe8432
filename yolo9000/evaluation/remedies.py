"""The settings of YOLO9000 that the report's findings suggest."""

from collections.abc import Mapping

from espalier.diagnosis.box_advice import CHECK_LABELS, Remedies, Training
from espalier.loading.data_sets import DetectionData
from yolo9000.options import EvaluationSettings

NMS_CHANGE = 0.15


def describe_training(
    data: DetectionData, input_size: int, evaluation: EvaluationSettings, box_counts: Mapping[str, int]
) -> Training:
    def other_nms(change: float) -> str:
        nms_iou = round(min(1, max(0.1, evaluation.nms_iou + change)), 2)
        return f"model.evaluation.nms_iou={nms_iou}, and nms_iou={nms_iou} with predict"

    uses_windows = data.fit == "area"
    remedies = Remedies(
        small_objects="data.size={size}" if uses_windows else "data.size={size} with data.train_sizes=[{size}]",
        poor_boxes="a larger data.size, or more training images",
        misses="a larger data.size, or more training images like those of the examples",
        crowds=other_nms(NMS_CHANGE),
        duplicates=other_nms(-NMS_CHANGE),
        rare_class="more boxes of it, or a higher data.balance" if uses_windows else "more boxes of it",
        wrong_labels=CHECK_LABELS,
        missing_labels=CHECK_LABELS,
    )
    return Training(remedies, box_counts, input_size, data.fit)
