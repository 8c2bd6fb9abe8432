"""`espalier export`: write a checkpoint in another program's format."""

from pkgutil import resolve_name

from espalier.checkpoints.run_folder import RunFolder
from espalier.commands.stored import open_checkpoint
from espalier.errors import UserError
from espalier.inference.model import Model
from espalier.io.console import say
from espalier.settings import overrides
from espalier.settings.components import Config, shipped_config, trusted

OUTPUTS = {
    "onnx": ["model.onnx", "model.json"],
    "darknet": ["model.weights", "model.cfg", "model.names", "model.tree"],
}
HARDWARE = {"accelerator": "cpu", "precision": 32}


def main(arguments: list[str]) -> None:
    checkpoint, typed = open_checkpoint(arguments, "export.yaml")
    defaults = shipped_config("export")
    writers = defaults.pop("writers").get(checkpoint.method, {})
    config = overrides.apply(defaults, {key: typed.pop(key) for key in overrides.flatten(defaults) if key in typed})
    if config["format"] not in writers:
        formats = f"Its formats: {', '.join(writers)}" if writers else "Use espalier.load in Python"
        raise UserError(f"A checkpoint of {checkpoint.method} cannot be written as {config['format']}. {formats}.")
    write = resolve_name(writers[config["format"]])
    _refuse_unused(config, typed)

    stem = f"export-{checkpoint.config['experiment']}"
    with RunFolder.claimed(config["run"]["dir"], stem, "export", OUTPUTS[config["format"]]) as folder:
        if config["format"] == "onnx":
            from espalier.inference.onnx_export import write_onnx

            graph = write(Model(checkpoint, typed | HARDWARE).predictor)
            overrides.refuse_unused(typed, graph.unused_options)
            written = write_onnx(graph, folder.path, config["source"])
        else:
            backbone = overrides.apply({"backbone": checkpoint.config["backbone"]}, typed)
            written = write(checkpoint, trusted(backbone, "backbone", typed), folder.path)
    say(f"Wrote {', '.join(map(str, written))}")


def _refuse_unused(config: Config, typed: Config) -> None:
    reasons = dict.fromkeys(shipped_config("predict"), "it belongs to the command `espalier predict`")
    reasons |= dict.fromkeys(HARDWARE, "an export is made on the CPU, in float32")
    reasons["backbone.weights"] = "the weights come from the checkpoint"
    overrides.refuse_unused((key for key, value in typed.items() if (key, value) not in HARDWARE.items()), reasons)
    if config["source"] is not None and config["format"] != "onnx":
        raise UserError("source would have no effect: only an ONNX file is checked on images. Leave it out.")
