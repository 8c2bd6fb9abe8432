"""Writing a network as ONNX, and checking the file in onnxruntime against PyTorch."""

import importlib.util
import json
import logging
import sys
import warnings
from collections.abc import Callable, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from espalier.console import say
from espalier.errors import UserError
from espalier.files import refuse_to_replace, replacing, write_json
from espalier.pictures import Picture, find_pictures, read_picture

PYTHON = sys.version_info[:2]
ONNXRUNTIME_PYTHON = (3, 14)  # the newest that it has a build for, as in pyproject.toml
CHECKED_PICTURES = 8
TOLERANCE = 5e-3
AGREEING_SHARE = 0.95  # of the rows: one that lies on a threshold may fall either way


class Graph(NamedTuple):
    network: nn.Module  # its outputs all have one row for each thing found
    inputs: Callable[[Picture], dict[str, np.ndarray]]
    outputs: Sequence[str]
    facts: dict[str, Any]  # what a user of the file needs, labels included


def write_onnx(graph: Graph, folder: Path, source: str | None) -> list[Path]:
    _check_packages()
    import onnxruntime

    refuse_to_replace(folder / "model.onnx", folder / "model.json")
    paths = find_pictures(str(source or files("sklearn") / "datasets/images"))[:CHECKED_PICTURES]
    feeds = [graph.inputs(read_picture(path)) for path in paths]
    facts = {"inputs": {name: list(array.shape) for name, array in feeds[0].items()}, "outputs": list(graph.outputs)}
    facts |= graph.facts
    model = _traced(graph, feeds[0])
    model.metadata_props.add(key="espalier", value=json.dumps(facts))
    content = model.SerializeToString()

    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    differences, is_shown = np.hstack([_differences(graph, session, feed) for feed in feeds])
    agrees = differences <= TOLERANCE
    if any(rows.sum() < AGREEING_SHARE * len(rows) for rows in (agrees, agrees[is_shown > 0])):
        raise UserError(f"onnxruntime differs from PyTorch by up to {differences.max():.2g}, so nothing was written.")
    say(
        f"On {len(feeds)} pictures, onnxruntime gives {agrees.sum()} of PyTorch's {len(agrees)} rows, "
        f"to within {differences[agrees].max():.1e}."
    )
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


def _traced(graph: Graph, feed: dict[str, np.ndarray]) -> Any:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        names: dict[str, Any] = {"input_names": list(feed), "output_names": list(graph.outputs)}
        examples = tuple(map(torch.tensor, feed.values()))
        program: Any = torch.onnx.export(graph.network.eval(), examples, opset_version=18, verbose=False, **names)
    model = program.model_proto
    for node in model.graph.node:  # they hold stack traces, with this machine's paths
        node.ClearField("metadata_props")
    return model


@torch.no_grad()
def _differences(graph: Graph, session: Any, feed: dict[str, np.ndarray]) -> np.ndarray:
    """From each row of PyTorch's to the nearest of onnxruntime's. Rows with all but equal scores may swap.

    Also whether each row is shown to users: a graph may have an output that says so.
    """

    def rows(outputs: Sequence[Any]) -> np.ndarray:
        return np.hstack([np.asarray(output, np.float64).reshape(len(output), -1) for output in outputs])

    ours, theirs = rows(graph.network(*map(torch.tensor, feed.values()))), rows(session.run(None, feed))
    is_shown = ours[:, -1] if graph.outputs[-1] == "kept" else np.ones(len(ours))
    return np.stack(
        [(np.abs(ours[:, None] - theirs) / np.maximum(1, np.abs(ours[:, None]) / 100)).max(2).min(1), is_shown]
    )
