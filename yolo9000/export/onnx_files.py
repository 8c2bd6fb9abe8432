"""A predictor as `model.onnx` and `model.json`."""

from functools import partial

from torch import nn

from espalier.errors import UserError
from espalier.inference.onnx_export import Graph, OnnxExporter
from yolo9000.export.onnx_check import label_differences, object_differences
from yolo9000.export.onnx_graph import OUTPUTS, FlatDecoder, NamedFlatDecoder, NamedTreeDecoder, TreeDecoder
from yolo9000.names.detector import NamedDetector
from yolo9000.postprocess import Options
from yolo9000.predictors import ClassifierPredictor, Yolo9000Predictor


def detector_exporter(predictor: Yolo9000Predictor) -> OnnxExporter:
    settings = predictor.settings
    options = predictor.options
    if settings.as_eval or settings.max_detections:
        raise UserError("The ONNX graph returns every box that passes. Leave out max_detections and as_eval.")
    if settings.classes or (options.nms == "classes" and not predictor.network.head.trained_tree.is_flat):
        raise UserError("The ONNX graph names all classes, and descends a tree. Leave out classes and nms=classes.")

    decoder: nn.Module
    has_names = isinstance(predictor.network, NamedDetector)
    if options.classes is None:
        decoder = (NamedTreeDecoder if has_names else TreeDecoder)(predictor.network, options)
    else:
        decoder = (NamedFlatDecoder if has_names else FlatDecoder)(predictor.network, options, options.classes.nodes)
    facts = {"objectness_power": predictor.network.head.objectness_power, "threshold": options.threshold}
    return OnnxExporter(Graph(decoder, facts | _facts(predictor), partial(object_differences, predictor), {}))


def classifier_exporter(predictor: ClassifierPredictor) -> OnnxExporter:
    """The graph has a detector's outputs. Its one box is the whole image."""
    options = Options(threshold=0, nms="objects", nms_iou=1, tree_threshold=predictor.settings.tree_threshold)
    decoder = TreeDecoder(predictor.network, options)
    unused_options = {"count": "the graph gives one label"}
    return OnnxExporter(Graph(decoder, _facts(predictor), partial(label_differences, predictor), unused_options))


def _facts(predictor: Yolo9000Predictor | ClassifierPredictor) -> dict[str, object]:
    """What `model.json` says of the input, the outputs and the tree."""
    width, height = predictor.input_size
    resizing: dict[str, object] = {"fit": predictor.spec.fit}
    if predictor.spec.fit == "darknet":
        resizing = {"fit": "letterbox", "as_darknet": True}
    if predictor.spec.fit == "area":
        resizing["step"] = predictor.network.cell
    return {
        "inputs": {"image": [1, height, width, 3]},
        **resizing,
        "shrink_to": predictor.size,
        "outputs": OUTPUTS,
        "labels": predictor.tree.names,
        "ids": predictor.tree.ids,
        "parents": predictor.tree.parents.tolist(),
    }
