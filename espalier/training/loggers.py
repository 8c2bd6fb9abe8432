"""Where curves go: always a local CSV file, and wandb unless it is switched off."""

import csv
import io
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

from PIL import ImageOps
from pydantic import validate_call
from pytorch_lightning.loggers import Logger
from pytorch_lightning.utilities import rank_zero_only

from espalier.errors import UserError
from espalier.io.curves import read_curves
from espalier.io.files import write_text
from espalier.report.sections import Evaluation, Gallery

WANDB_IMAGE = (640, 480)  # its page wants them all one size


class RunLogger(Logger):
    """The run folder names a run, and `config.yaml` holds its settings."""

    name = "espalier"
    version = 0

    def log_hyperparams(self, *args: Any, **kwargs: Any) -> None:
        pass


class CsvLogger(RunLogger):
    """Unlike Lightning's, it keeps a resumed run's earlier rows, and writes each row at once."""

    def __init__(self, path: Path, first_step: int) -> None:
        super().__init__()
        self.path = path
        self.rows = [row for row in read_curves(path) if row["step"] <= first_step]
        self.columns: list[str] = []

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self.rows.append({"step": step or 0, **metrics})
        if self.rows[-1].keys() <= set(self.columns):
            try:
                with self.path.open("a") as file:
                    file.write(self._lines(self.rows[-1:]))
            except OSError as error:
                raise UserError(f"Cannot write {self.path}: {error.strerror}. Its earlier rows are intact.") from error
        else:
            self.columns = list(dict.fromkeys(key for row in self.rows for key in row))
            write_text(self.path, ",".join(self.columns) + "\n" + self._lines(self.rows))

    def _lines(self, rows: list[dict[str, float]]) -> str:
        text = io.StringIO()
        cells = ({key: f"{value:.9g}" for key, value in row.items()} for row in rows)
        csv.DictWriter(text, self.columns, lineterminator="\n").writerows(cells)
        return text.getvalue()


class WandbLogger(RunLogger):
    """One wandb run for a run folder, through training, test and resumes."""

    @validate_call
    def __init__(
        self,
        *,
        mode: Literal["offline", "online", "disabled"],
        project: str,
        entity: str | None,
        folder: Path,
        config: Any,
    ) -> None:
        super().__init__()
        # wandb reads these when it is imported, and may report an error before it has seen `init`'s arguments.
        os.environ["WANDB_MODE"] = "online" if mode == "online" else "offline"
        os.environ["WANDB_ERROR_REPORTING"] = "false"
        os.environ.setdefault("WANDB_SILENT", str(mode != "online").lower())
        self.options: dict[str, Any] = {
            "mode": mode,
            "project": project,
            "entity": entity,
            "dir": folder,
            "name": folder.resolve().name,
            "config": config,
            "resume": "allow" if mode == "online" else None,
        }
        self.id_file = folder / "wandb" / "id"
        self.run: Any = None

    def _started(self) -> Any:
        import wandb

        if self.run is None:
            if not self.id_file.exists():
                write_text(self.id_file, os.urandom(6).hex())
            self.run = wandb.init(id=self.id_file.read_text(), settings={"console": "off"}, **self.options)
            self.run.define_metric("*", step_metric="step")
        return self.run

    @rank_zero_only
    def log_hyperparams(self, *args: Any, **kwargs: Any) -> None:
        self._started()

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self._started().log({"step": step, **metrics})

    @rank_zero_only
    def log_gallery(self, gallery: Gallery, step: int) -> None:
        import wandb

        images = [
            wandb.Image(ImageOps.pad(image, WANDB_IMAGE), caption=caption, file_type="jpg")
            for image, caption in gallery.images
        ]
        self._started().log({"step": step, gallery.title: images})

    def close(self, succeeded: bool) -> None:
        """Lightning finalizes loggers after `fit` and again after `test`, so the command calls this instead."""
        if self.run is not None:
            self.run.finish(exit_code=0 if succeeded else 1)


def log_galleries(loggers: Iterable[Logger], evaluation: Evaluation, step: int) -> None:
    for logger in loggers:
        for section in evaluation.sections:
            if isinstance(logger, WandbLogger) and isinstance(section, Gallery):
                logger.log_gallery(section, step)
