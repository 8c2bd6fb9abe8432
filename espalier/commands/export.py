"""`espalier export`: write a checkpoint in another program's format."""

from espalier.checkpoints.run_folder import RunFolder
from espalier.commands.stored import read_request
from espalier.errors import UserError
from espalier.inference.exporter import Exporter
from espalier.inference.model import Model
from espalier.io.console import say
from espalier.settings import overrides
from espalier.settings.components import Config
from espalier.settings.prediction import ExportSettings, PredictorConfig

HARDWARE = {"accelerator": "cpu", "precision": 32, "batch_size": 1}


def main(arguments: list[str]) -> None:
    checkpoint, catalog, typed = read_request(arguments, "export.yaml")
    settings = ExportSettings.take("export", typed)
    other_hardware = [key for key, value in HARDWARE.items() if typed.get(key, value) != value]
    reason = "an export is made on the CPU, in float32, for one image at a time"
    overrides.refuse_unused(other_hardware, dict.fromkeys(HARDWARE, reason))

    config = PredictorConfig.of(checkpoint.config, catalog, typed | HARDWARE, settings.dotted_keys())
    exporters = {} if config.results else Model(checkpoint, config).predictor.exporters()
    if settings.format not in exporters:
        cure = f"Its formats: {', '.join(exporters)}" if exporters else "Use espalier.load in Python"
        raise UserError(f"A checkpoint of {checkpoint.method} cannot be written as {settings.format}. {cure}.")
    exporter = exporters[settings.format]()
    _refuse_unused(exporter, settings, config, typed)

    stem = f"export-{checkpoint.config['experiment']}"
    with RunFolder.claimed(settings.run.dir, stem, "export", exporter.outputs) as folder:
        written = exporter.write(folder.path, settings.source)
    say(f"Wrote {', '.join(map(str, written))}")


def _refuse_unused(exporter: Exporter, settings: ExportSettings, config: PredictorConfig, typed: Config) -> None:
    overrides.refuse_unused(typed, exporter.unused_options())
    if not exporter.takes_options:
        overrides.refuse_unused(typed, dict.fromkeys(config.options, f"{settings.format}'s files cannot hold it"))
    if settings.source is not None and not exporter.checks_on_images:
        raise UserError("source would have no effect: only an ONNX file is checked on images. Leave it out.")
