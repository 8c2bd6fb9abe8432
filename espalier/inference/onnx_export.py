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
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import nn

from espalier.errors import UserError
from espalier.inference.exporter import Exporter
from espalier.inference.onnx_inputs import Prepared, preparation_steps, prepare
from espalier.io.console import say
from espalier.io.files import replacing, write_json
from espalier.vision.images import find_images, read_image

PYTHON = sys.version_info[:2]
ONNXRUNTIME_PYTHON = (3, 14)  # the newest that it has a build for, as in pyproject.toml
CHECKED_IMAGES = 8
# The first image is also checked at these widths and heights: tall, a strip, small, and large enough to be shrunk.
OTHER_SIZES = ((300, 480), (960, 64), (90, 70), (1600, 1200))
TOLERANCE = 5e-3
AGREEING_SHARE = 0.95  # of the results: of two boxes with all but equal scores, NMS may keep either


class Graph(NamedTuple):
    network: nn.Module
    facts: dict[str, Any]  # for `model.json`: what `onnx_inputs.prepare` reads, the outputs' names, and the labels
    # For an image file and the graph's outputs: how far each result is from the predictor's.
    differences: Callable[[Path, Prepared, dict[str, np.ndarray]], np.ndarray]
    unused_options: Mapping[str, str]  # of the predictor, each with the reason


@dataclass(frozen=True)
class OnnxExporter(Exporter):
    graph: Graph

    outputs = ("model.onnx", "model.json")
    checks_on_images = True

    def unused_options(self) -> Mapping[str, str]:
        return self.graph.unused_options

    def write(self, folder: Path, check_images: str | None) -> list[Path]:
        return write_onnx(self.graph, folder, check_images)


def write_onnx(graph: Graph, folder: Path, source: str | None) -> list[Path]:
    _check_packages()
    paths = find_images(str(source or files("sklearn") / "datasets/images"))[:CHECKED_IMAGES]
    facts = {"preparation": preparation_steps(graph.facts)} | graph.facts
    model = _traced(graph)
    model.metadata_props.add(key="espalier", value=json.dumps(facts))
    content = model.SerializeToString()
    with tempfile.TemporaryDirectory() as scratch:
        _check(graph, content, [*paths, *_in_other_sizes(paths[0], Path(scratch))])

    with replacing(folder / "model.onnx") as file:
        file.write(content)
    write_json(folder / "model.json", facts)
    return [folder / "model.onnx", folder / "model.json"]


def _check_packages() -> None:
    if all(map(importlib.util.find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        return
    if PYTHON > ONNXRUNTIME_PYTHON:
        raise UserError(
            "ONNX needs onnxruntime, which has no build for this Python yet. Export with Python 3.14 and "
            "Espalier's extra [onnx]. Your checkpoint opens there as it is."
        )
    raise UserError("ONNX needs more packages. In Espalier's folder, run: pip install '.[onnx]'")


def _traced(graph: Graph) -> Any:
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    shapes = list(graph.facts["inputs"].values())
    options = {"input_names": list(graph.facts["inputs"]), "output_names": graph.facts["outputs"], "opset_version": 18}
    if graph.facts["fit"] == "area":
        # A trace takes the branches of its example, so that is neither square nor a whole number of patches.
        step = graph.facts["step"]
        shapes = [
            [1, (height // step + 2) * step + 1, (width // step + 4) * step + 1, 3] for _, height, width, _ in shapes
        ]
        free_sides = {1: torch.export.Dim.DYNAMIC, 2: torch.export.Dim.DYNAMIC}
        options["dynamic_shapes"] = (tuple(free_sides for _ in shapes),)
    examples = tuple(torch.zeros(shape, dtype=torch.uint8) for shape in shapes)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program: Any = torch.onnx.export(graph.network.eval(), examples, verbose=False, **options)
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise UserError(f"PyTorch cannot write this network as ONNX: {reason} Use espalier.load in Python.") from error
    ClearMetadataAndDocStringPass()(program.model)  # they hold stack traces, with this machine's paths
    return program.model_proto


def _in_other_sizes(path: Path, folder: Path) -> list[Path]:
    """So that a graph which is right for only one shape of image fails, whatever the source holds."""
    image = Image.fromarray(read_image(path).pixels)
    paths = [folder / f"{width}x{height}.jpg" for width, height in OTHER_SIZES]
    for size, resized in zip(OTHER_SIZES, paths, strict=True):
        image.resize(size).save(resized)
    return paths


def _check(graph: Graph, content: bytes, paths: list[Path]) -> None:
    """End to end: each side starts from the file, and the graph is fed as `model.json` says."""
    import onnxruntime

    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    by_image = []
    for path in paths:
        prepared = prepare(path, graph.facts)
        outputs = dict(zip(graph.facts["outputs"], session.run(None, prepared.feed), strict=True))
        by_image.append(graph.differences(path, prepared, outputs))
    differences = np.concatenate(by_image)
    agrees = differences <= TOLERANCE
    if agrees.sum() < AGREEING_SHARE * len(agrees):
        raise UserError(
            f"The ONNX graph differs from predict in {np.sum(~agrees)} of {len(agrees)} results, by up to "
            f"{differences.max():.2g}, so nothing was written. Use espalier.load in Python."
        )
    say(
        f"On {len(paths)} image files, onnxruntime agrees with predict in {agrees.sum()} of {len(agrees)} results, "
        f"to within {differences[agrees].max(initial=0):.1e}."
    )
