"""`espalier predict`: run a checkpoint on images, or a rescorer on result files. Lightning is never imported."""

from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

from espalier.checkpoints.checkpoint import Checkpoint
from espalier.checkpoints.run_folder import RunFolder
from espalier.commands.stored import read_request
from espalier.errors import UserError
from espalier.inference.drawings import DrawingWriter
from espalier.inference.model import Model, load_rescorer
from espalier.inference.stream import predict_files
from espalier.inference.writers import JsonWriter, Writer
from espalier.io.console import progress, say
from espalier.predictor import Predictor
from espalier.settings import overrides
from espalier.settings.components import find_target
from espalier.settings.prediction import PredictorConfig, PredictSettings, result_format
from espalier.vision.images import find_images


def main(arguments: list[str]) -> None:
    checkpoint, catalog, typed = read_request(arguments, "predict.yaml", "predictor/*.yaml")
    typed_keys = set(typed)
    settings = PredictSettings.take("predict", typed)
    if settings.format and "pictures" not in typed_keys:
        settings = settings.model_copy(update={"pictures": False})
    config = PredictorConfig.of(checkpoint.config, catalog, typed, settings.dotted_keys())

    if config.results:
        _rescore_files(checkpoint, config, settings, typed_keys)
    else:
        if settings.format in (None, "xmp"):
            overrides.refuse_unused(typed_keys, {"annotations": "its ids are for the result files of format=coco"})
        if settings.format != "xmp":
            overrides.refuse_unused(typed_keys, {"beside_photos": "it says where the files of format=xmp go"})
        _predict_images(checkpoint, config, settings)


def _rescore_files(
    checkpoint: Checkpoint, config: PredictorConfig, settings: PredictSettings, typed_keys: set[str]
) -> None:
    unused = dict.fromkeys(("format", "batch_size"), "a rescorer writes results in the form in which it read them")
    if settings.pictures and not config.options["explain"]:
        unused["pictures"] = "a rescorer draws only under explain=true"
    if not config.options["images"]:
        unused["annotations"] = "it says which file of images= each id stands for"
    overrides.refuse_unused(typed_keys, unused)
    if settings.source is None:
        raise UserError("Name the results: source=results.json, or source=FOLDER with VOC's per-class text files.")

    assert config.results
    read_results, make_writer = (find_target(config.results[role], role) for role in ("reader", "writer"))
    rescorer = load_rescorer(checkpoint, config)
    sources = [settings.source] if isinstance(settings.source, str) else settings.source
    results = [read_results(Path(source).expanduser(), rescorer.labels, rescorer.category_ids) for source in sources]
    writer = make_writer(rescorer, results, settings.annotations, settings.pictures)
    with _claimed(checkpoint, settings, writer.outputs) as folder:
        writer.write(folder.path)
    say(f"Wrote {', '.join(str(folder.path / output) for output in writer.outputs)}")


def _predict_images(checkpoint: Checkpoint, config: PredictorConfig, settings: PredictSettings) -> None:
    if not isinstance(settings.source, str):
        raise UserError("Name the images: source=photo.jpg, source=photos/ or source='photos/*.jpg'")
    paths = find_images(settings.source)
    model = Model(checkpoint, config)

    predictor = model.predictor
    writers: list[Writer] = [JsonWriter(), *predictor.writers()]
    if make_writer := predictor.formats().get(str(settings.format)):
        writers.insert(0, make_writer(paths, settings.source))  # it closes last, so that its errors spare the others
    elif settings.format == "xmp":
        raise UserError("format=xmp is for tags, which this checkpoint does not predict.")
    elif settings.format:
        predictor, result_writer = _for_result_files(model, settings.format, paths, settings.annotations)
        writers.append(result_writer)
    if settings.pictures:
        writers.append(DrawingWriter(predictor, paths))
    tags = predictor.known_tags(paths)

    errors = []
    with _claimed(checkpoint, settings, [writer.output for writer in writers]) as folder, ExitStack() as open_files:
        writes = [open_files.enter_context(writer.writing(folder.path)) for writer in writers]
        predictions = predict_files(predictor, paths, tags, model.batch_size, model.device)
        for prediction in progress(predictions, "Predicting", total=len(paths)):
            for write in writes:
                write(prediction)
            if "error" in prediction:
                errors.append(prediction["error"])
    outputs = [folder.path / writer.output for writer in writers]
    say(f"Wrote {', '.join(str(output) for output in outputs if output.exists())}")
    if errors:
        raise UserError(f"{len(errors)} of {len(paths)} images have no prediction. The first: {errors[0]}")


def _for_result_files(model: Model, name: str, paths: list[Path], annotations: Path | None) -> tuple[Predictor, Writer]:
    """Results are for scoring. So the threshold is low, and the classes are those that had boxes, unless typed."""
    classes = model.predictor.box_classes
    if not classes:
        raise UserError(f"format={name} is for boxes, which this checkpoint does not predict.")
    writer_target, for_scoring = result_format(name)
    writer = find_target(writer_target, "format")(paths, classes, model.predictor.category_ids, annotations)

    for_scoring["classes"] = list(classes)
    untyped = model.config.options.keys() - set(model.config.typed_keys)
    changes = {key: value for key, value in for_scoring.items() if key in untyped}
    predictor = model.predictor_with(changes, typed_keys=model.config.typed_keys)
    return predictor, writer


def _claimed(
    checkpoint: Checkpoint, settings: PredictSettings, outputs: list[str]
) -> AbstractContextManager[RunFolder]:
    return RunFolder.claimed(settings.run.dir, f"predict-{checkpoint.config['experiment']}", "predict", outputs)
