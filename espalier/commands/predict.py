"""`espalier predict`: run a checkpoint on images. Lightning is never imported."""

import io
import itertools
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Literal

import torch

from espalier.checkpoints.checkpoint import Checkpoint
from espalier.checkpoints.run_folder import RunFolder
from espalier.commands.stored import open_checkpoint
from espalier.distributed.devices import keep_float32_exact, usable_cores
from espalier.errors import UserError
from espalier.inference.model import Model, load_rescorer, predictor_options
from espalier.io.console import progress, say
from espalier.io.files import replacing, write_json
from espalier.settings import overrides
from espalier.settings.components import Config, shipped_config
from espalier.settings.validation import Settings, naming_keys
from espalier.vision.images import DecodedImage, find_images, read_image

DRAWN_SIDE = 1024  # larger photos may be drawn smaller, but keep at least this many pixels a side
MOST_STREAMS = 4


class Outputs(Settings):
    pictures: bool
    format: Literal["coco", "voc"] | None
    annotations: Path | None


def main(arguments: list[str]) -> None:
    checkpoint, typed = open_checkpoint(arguments, "predict.yaml", "predictor/*.yaml")
    if "reader" in (options := predictor_options(checkpoint)):
        _rescore_files(checkpoint, options, typed)
    else:
        _predict_images(checkpoint, options, typed)


def _rescore_files(checkpoint: Checkpoint, options: Config, typed: dict[str, Any]) -> None:
    read = resolve_name(options.pop("reader"))
    config = overrides.apply(shipped_config("predict") | options, typed)
    reason = "a rescorer writes results in the form in which it read them"
    overrides.refuse_unused(typed, dict.fromkeys(("format", "annotations", "results", "batch_size"), reason))
    if config["source"] is None:
        raise UserError("Name the results: source=results.json, or source=FOLDER with VOC's per-class text files.")
    if typed.get("pictures"):
        raise UserError("images would have no effect: a rescorer sees no images. Leave it out.")
    source = Path(str(config["source"])).expanduser()
    rescore = load_rescorer(checkpoint, config)
    results = read(source, checkpoint.spec["classes"], checkpoint.spec["category_ids"])
    with _claimed(config, checkpoint, [results.destination(Path()).name]) as folder:
        results.write(folder.path, rescore.files(results))
    say(f"Wrote {results.destination(folder.path)}")


def _claimed(config: Config, checkpoint: Checkpoint, outputs: list[str]) -> AbstractContextManager[RunFolder]:
    return RunFolder.claimed(config["run"]["dir"], f"predict-{checkpoint.config['experiment']}", "predict", outputs)


def _predict_images(checkpoint: Checkpoint, options: Config, typed: dict[str, Any]) -> None:
    defaults = shipped_config("predict")
    with naming_keys(""):
        outputs = Outputs(**{key: (defaults | typed)[key] for key in Outputs.model_fields})
    if not outputs.format:
        overrides.refuse_unused(typed, {"annotations": "its ids are for the result files of format=coco"})
    if typed.get("source") is None:
        raise UserError("Name the images: source=photo.jpg, source=photos/ or source='photos/*.jpg'")
    paths, writers = find_images(str(typed["source"])), []
    if outputs.format:
        spec = checkpoint.spec
        if not (classes := spec.get("box_classes") or spec.get("classes")):
            raise UserError(f"format={outputs.format} is for boxes, which this checkpoint does not predict.")
        writer = resolve_name(defaults["results"][outputs.format])
        writers.append(writer(paths, classes, spec["category_ids"], outputs.annotations))
        scoring = defaults["results"]["defaults"] | {"classes": classes}
        typed = {key: value for key, value in scoring.items() if key in options} | typed
        outputs = outputs.model_copy(update={"pictures": typed.get("pictures", False)})

    model = Model(checkpoint, typed)
    keep_float32_exact(model.config["precision"])
    predictor, tags = model.predictor, model.predictor.known_tags(paths)
    names = ["predictions.json", *predictor.outputs, *(writer.output for writer in writers)]
    if outputs.pictures:
        names.append("pictures")

    with _claimed(model.config, checkpoint, names) as claimed:
        folder = claimed.path
        drawings = _drawing_paths(paths, folder / "pictures") if outputs.pictures else {}
        entries = _predict(model, paths, tags, drawings)
        write_json(folder / "predictions.json", entries)
        predictor.write(folder, entries)
        for write in writers:
            write(folder, entries)
    say(f"Wrote {', '.join(str(folder / name) for name in names)}")
    if errors := [entry["error"] for entry in entries if "error" in entry]:
        raise UserError(f"{len(errors)} of {len(paths)} images have no prediction. The first: {errors[0]}")


def _predict(model: Model, paths: list[Path], tags: dict[Path, list[str]], drawings: dict[Path, Path]) -> list[Any]:
    """An entry for each path. An image that cannot be read costs its own entry, not the others'."""
    predictor, batch_size = model.predictor, model.batch_size
    entries: dict[Path, dict[str, Any]] = {path: {"image": str(path)} for path in paths}

    def read(path: Path) -> tuple[Path, DecodedImage] | None:
        try:
            return path, read_image(path, predictor.size)._replace(tags=tags.get(path, ()))
        except UserError as error:
            entries[path] |= {"error": str(error)} | predictor.unreadable(tags.get(path, ()))
            return None

    def predict(batch: dict[Path, DecodedImage]) -> Iterable[Path]:
        for path, prediction in zip(batch, model.predict(list(batch.values())), strict=True):
            entries[path] |= prediction
        return list(batch)

    def draw(path: Path) -> None:
        if path in drawings:
            # By way of memory: Pillow does not notice when a full disk takes only a part of what it writes.
            encoded = io.BytesIO()
            predictor.draw(read_image(path, DRAWN_SIDE), entries[path]).save(encoded, "JPEG", quality=90)
            with replacing(drawings[path], durable=False) as file:
                file.write(encoded.getbuffer())

    # On a CPU, batches side by side keep the cores busier than one batch that is spread over them all.
    threads = torch.get_num_threads()
    streams = max(1, min(MOST_STREAMS, threads, len(paths) // batch_size)) if model.device.type == "cpu" else 1
    network = ThreadPoolExecutor(streams, initializer=torch.set_num_threads, initargs=(threads // streams,))
    with ThreadPoolExecutor(usable_cores()) as pool, network:
        images = filter(None, pool.map(read, paths, buffersize=2 * streams * batch_size))
        batches = map(dict, itertools.batched(images, batch_size, strict=False))
        predicted = itertools.chain.from_iterable(network.map(predict, batches, buffersize=streams + 1))
        for _ in progress(pool.map(draw, predicted, buffersize=batch_size + 1), "Predicting", total=len(paths)):
            pass
    torch.set_num_threads(threads)
    return list(entries.values())


def _drawing_paths(paths: list[Path], folder: Path) -> dict[Path, Path]:
    """Sub-folders are kept, and `a.png` becomes `a.png.jpg`, so that images of the same name stay apart."""
    absolute = [Path(os.path.abspath(path)) for path in paths]
    top = os.path.commonpath([path.parent for path in absolute])
    names = [str(path.relative_to(top)) for path in absolute]
    return {
        path: folder / (name if name.endswith(".jpg") and "." not in Path(name).stem else f"{name}.jpg")
        for path, name in zip(paths, names, strict=True)
    }
