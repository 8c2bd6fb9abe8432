"""`espalier export`: write a checkpoint in another program's format."""

from pkgutil import resolve_name

from espalier import overrides
from espalier.commands.stored import open_checkpoint
from espalier.components import shipped_config, trusted
from espalier.console import say
from espalier.errors import UserError
from espalier.inference import Model
from espalier.run_folder import RunFolder

OUTPUTS = {
    "onnx": ["model.onnx", "model.json"],
    "darknet": ["model.weights", "model.cfg", "model.names", "model.tree"],
}


def main(arguments: list[str]) -> None:
    checkpoint, typed = open_checkpoint(arguments, "export.yaml")
    defaults = shipped_config("export")
    writers = defaults.pop("writers").get(checkpoint.method, {})
    config = overrides.apply(defaults, {key: typed.pop(key) for key in overrides.flatten(defaults) if key in typed})
    if config["format"] not in writers:
        formats = f"Its formats: {', '.join(writers)}" if writers else "Use espalier.load in Python"
        raise UserError(f"A checkpoint of {checkpoint.method} cannot be written as {config['format']}. {formats}.")
    write = resolve_name(writers[config["format"]])

    stem = f"export-{checkpoint.config['experiment']}"
    with RunFolder.claimed(config["run"]["dir"], stem, "export", OUTPUTS[config["format"]]) as folder:
        if config["format"] == "onnx":
            from espalier.onnx_export import write_onnx

            model = Model(checkpoint, typed | {"accelerator": "cpu", "precision": 32})
            written = write_onnx(write(model.predictor), folder.path, config["source"])
        else:
            backbone = overrides.apply({"backbone": checkpoint.config["backbone"]}, typed)
            written = write(checkpoint, trusted(backbone, "backbone", typed), folder.path)
    say(f"Wrote {', '.join(map(str, written))}")
