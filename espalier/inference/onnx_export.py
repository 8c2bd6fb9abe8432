"""Writing a network as ONNX, and checking the file in onnxruntime against the predictor that users run."""

import importlib.util
import json
import logging
import sys
import tempfile
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import nn

from espalier.errors import UserError
from espalier.inference.exporter import Exporter
from espalier.inference.onnx_inputs import SQUARE_INPUT, ModelJson, PreparedImage, preparation_steps, prepare
from espalier.io.console import say
from espalier.io.files import replacing, write_json
from espalier.vision.images import find_images, read_image

if TYPE_CHECKING:
    import onnx

PYTHON = sys.version_info[:2]
ONNXRUNTIME_PYTHON = (3, 14)  # the newest that it has a build for, as in pyproject.toml
OPSET = 18
CHECKED_IMAGES = 8
# The first image is also checked at these widths and heights: tall, a strip, small, and large enough to be shrunk.
OTHER_SIZES = ((300, 480), (960, 64), (90, 70), (1600, 1200))
TOLERANCE = 5e-3  # within which a result agrees with the predictor's
AGREEING_SHARE = 0.95  # of the results: of two boxes with all but equal scores, NMS may keep either


class Graph(NamedTuple):
    """What a method hands over to be written as ONNX.

    Args:
        network: Takes RGB bytes (1, H, W, 3) for each input, and returns the outputs.
        facts: The content of `model.json`: how an image is fed, the names of the `outputs`, and the labels.
        differences: Takes an image file, its prepared form, and the ONNX model's outputs for it. Returns how far each
            result, such as a box, is from the predictor's.
        unused_options: Those of the predictor that the graph cannot hold, each with the reason.
    """

    network: nn.Module
    facts: ModelJson
    differences: Callable[[Path, PreparedImage, dict[str, np.ndarray]], np.ndarray]
    unused_options: Mapping[str, str]


@dataclass(frozen=True)
class OnnxExporter(Exporter):
    graph: Graph

    outputs = ("model.onnx", "model.json")
    checks_on_images = True

    def unused_options(self) -> Mapping[str, str]:
        return self.graph.unused_options

    def write(self, folder: Path, check_images: str | None) -> list[Path]:
        """Nothing is written unless the exported model agrees with the predictor."""
        _check_packages()
        images = _images_to_check(check_images)
        facts = {"preparation": preparation_steps(self.graph.facts)} | self.graph.facts
        model = _trace(self.graph)
        model.metadata_props.add(key="espalier", value=json.dumps(facts))
        content = model.SerializeToString()

        with tempfile.TemporaryDirectory() as scratch:
            images += _in_other_sizes(images[0], Path(scratch))
            differences = _differences(self.graph, content, images)
        _require_agreement(differences, len(images))

        model_file = folder / "model.onnx"
        facts_file = folder / "model.json"
        with replacing(model_file) as file:
            file.write(content)
        write_json(facts_file, facts)
        return [model_file, facts_file]


def _check_packages() -> None:
    if all(map(importlib.util.find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        return
    if PYTHON > ONNXRUNTIME_PYTHON:
        raise UserError(
            "ONNX needs onnxruntime, which has no build for this Python yet. Export with Python 3.14 and "
            "Espalier's extra [onnx]. Your checkpoint opens there as it is."
        )
    raise UserError("ONNX needs more packages. In Espalier's folder, run: pip install '.[onnx]'")


def _trace(graph: Graph) -> onnx.ModelProto:
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    examples = _example_inputs(graph.facts)
    dynamic_shapes = None
    if graph.facts["fit"] == "area":
        free_sides = torch.export.ShapesCollection()
        for name, example in zip(graph.facts["inputs"], examples, strict=True):
            if name != SQUARE_INPUT:
                free_sides[example] = {1: torch.export.Dim.DYNAMIC, 2: torch.export.Dim.DYNAMIC}
        dynamic_shapes = tuple(free_sides.dynamic_shapes(graph.network, examples).values())

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program = torch.onnx.export(
                graph.network.eval(),
                examples,
                input_names=list(graph.facts["inputs"]),
                output_names=graph.facts["outputs"],
                dynamic_shapes=dynamic_shapes,
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise UserError(f"PyTorch cannot write this network as ONNX: {reason} Use espalier.load in Python.") from error
    assert program is not None  # only PyTorch's old exporter returns nothing
    ClearMetadataAndDocStringPass()(program.model)  # they hold stack traces, with this machine's paths
    return program.model_proto


def _example_inputs(facts: ModelJson) -> tuple[torch.Tensor, ...]:
    examples = []
    for name, (_, height, width, _) in facts["inputs"].items():
        if facts["fit"] == "area" and name != SQUARE_INPUT:
            # A trace takes the branches of its example, so that is neither square nor a whole number of patches.
            step = facts["step"]
            height = (height // step + 2) * step + 1
            width = (width // step + 4) * step + 1
        examples.append(torch.zeros(1, height, width, 3, dtype=torch.uint8))
    return tuple(examples)


def _images_to_check(source: str | None) -> list[Path]:
    """The first few of the user's, or else the two photos that come with scikit-learn."""
    source = source or str(files("sklearn") / "datasets/images")
    return find_images(str(source))[:CHECKED_IMAGES]


def _in_other_sizes(path: Path, folder: Path) -> list[Path]:
    """Resized copies of an image, so that a graph which is right for only one shape fails, whatever the source."""
    image = Image.fromarray(read_image(path).pixels)
    copies = []
    for width, height in OTHER_SIZES:
        copy = folder / f"{width}x{height}.jpg"
        image.resize((width, height)).save(copy)
        copies.append(copy)
    return copies


def _differences(graph: Graph, content: bytes, images: list[Path]) -> np.ndarray:
    """Of all results, end to end: each side starts from the image file, and the model is fed as `model.json` says."""
    import onnxruntime

    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    by_image = []
    for path in images:
        prepared = prepare(path, graph.facts)
        outputs = session.run(None, prepared.feed)
        named_outputs = dict(zip(graph.facts["outputs"], outputs, strict=True))
        by_image.append(graph.differences(path, prepared, named_outputs))
    return np.concatenate(by_image)


def _require_agreement(differences: np.ndarray, image_count: int) -> None:
    agreeing = differences[differences <= TOLERANCE]
    total = len(differences)
    if len(agreeing) < AGREEING_SHARE * total:
        raise UserError(
            f"The ONNX graph differs from predict in {total - len(agreeing)} of {total} results, by up to "
            f"{differences.max():.2g}, so nothing was written. Use espalier.load in Python."
        )
    say(
        f"On {image_count} image files, onnxruntime agrees with predict in {len(agreeing)} of {total} results, "
        f"to within {agreeing.max(initial=0):.1e}."
    )
