"""Where curves go: always a local CSV file, and wandb unless it is switched off."""

import csv
import io
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from PIL import ImageOps
from pydantic import validate_call
from pytorch_lightning.loggers import Logger
from pytorch_lightning.utilities import rank_zero_only

from espalier.errors import UserError
from espalier.io.curves import read_curves
from espalier.io.files import write_text
from espalier.report.sections import Evaluation, Gallery
from espalier.settings.components import Config

if TYPE_CHECKING:
    import wandb

WANDB_IMAGE_SIZE = (640, 480)  # its page wants all images in one size


class RunLogger(Logger):
    """A logger without versions or hyperparameters. The run folder names a run, and `config.yaml` has its settings."""

    name = "espalier"
    version = 0

    def log_hyperparams(self, *args: object, **kwargs: object) -> None:
        pass


class CsvLogger(RunLogger):
    """Unlike Lightning's, it keeps a resumed run's earlier rows, and writes each row at once.

    Args:
        path: The run's `metrics.csv`.
        first_step: Where the run resumes. Rows of later steps are dropped, because those steps are done again.
    """

    def __init__(self, path: Path, first_step: int) -> None:
        super().__init__()
        self.path = path
        self.rows = [row for row in read_curves(path) if row["step"] <= first_step]
        self.columns: list[str] = []

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        row = {"step": step or 0, **metrics}
        self.rows.append(row)
        if all(key in self.columns for key in row):
            self._append(row)
        else:
            self._rewrite()

    def _append(self, row: dict[str, float]) -> None:
        try:
            with self.path.open("a", encoding="utf-8") as file:
                file.write(self._as_csv([row], with_header=False))
        except OSError as error:
            raise UserError(f"Cannot write {self.path}: {error.strerror}. Its earlier rows are intact.") from error

    def _rewrite(self) -> None:
        """A new column changes the header, and so the whole file."""
        self.columns = list(dict.fromkeys(key for row in self.rows for key in row))
        write_text(self.path, self._as_csv(self.rows, with_header=True))

    def _as_csv(self, rows: list[dict[str, float]], with_header: bool) -> str:
        text = io.StringIO()
        writer = csv.DictWriter(text, self.columns, lineterminator="\n")
        if with_header:
            writer.writeheader()
        for row in rows:
            writer.writerow({key: f"{value:.9g}" for key, value in row.items()})
        return text.getvalue()


class WandbLogger(RunLogger):
    """One wandb run for a run folder, through training, test and resumes.

    Args:
        mode: `online` sends the run to wandb's server. `offline` keeps it in the run folder.
        project: Its name on wandb.
        entity: The user or team that owns the project, or None for wandb's default.
        folder: The run folder.
        config: The run's settings.
    """

    @validate_call
    def __init__(
        self,
        *,
        mode: Literal["offline", "online", "disabled"],
        project: str,
        entity: str | None,
        folder: Path,
        config: Config,
    ) -> None:
        super().__init__()
        is_online = mode == "online"
        # wandb reads these when it is imported, and may report an error before it has seen `init`'s arguments.
        os.environ["WANDB_MODE"] = "online" if is_online else "offline"
        os.environ["WANDB_ERROR_REPORTING"] = "false"
        os.environ.setdefault("WANDB_SILENT", "false" if is_online else "true")
        self.mode = mode
        self.project = project
        self.entity = entity
        self.folder = folder
        self.config = config
        self.run: wandb.Run | None = None

    def _started_run(self) -> wandb.Run:
        """It starts when it is first needed, so only the first rank has one."""
        import wandb

        if self.run is None:
            self.run = wandb.init(
                id=self._run_id(),
                name=self.folder.resolve().name,
                mode=self.mode,
                project=self.project,
                entity=self.entity,
                dir=self.folder,
                config=self.config,
                resume="allow" if self.mode == "online" else None,
                settings={"console": "off"},
            )
            self.run.define_metric("*", step_metric="step")
        return self.run

    def _run_id(self) -> str:
        """It is kept in the run folder, so that a resumed run continues the same wandb run."""
        file = self.folder / "wandb" / "id"
        if not file.exists():
            write_text(file, os.urandom(6).hex())
        return file.read_text()

    @rank_zero_only
    def log_hyperparams(self, *args: object, **kwargs: object) -> None:
        self._started_run()

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self._started_run().log({"step": step, **metrics})

    @rank_zero_only
    def log_gallery(self, gallery: Gallery, step: int) -> None:
        import wandb

        images = [
            wandb.Image(ImageOps.pad(image, WANDB_IMAGE_SIZE), caption=caption, file_type="jpg")
            for image, caption in gallery.images
        ]
        self._started_run().log({"step": step, gallery.title: images})

    def close(self, succeeded: bool) -> None:
        """End the wandb run. `finalize` would not do: Lightning calls it after `fit`, and again after `test`."""
        if self.run is not None:
            self.run.finish(exit_code=0 if succeeded else 1)


def log_galleries(loggers: Iterable[Logger], evaluation: Evaluation, step: int) -> None:
    """Send an evaluation's images to the loggers that can show them."""
    galleries = [section for section in evaluation.sections if isinstance(section, Gallery)]
    for logger in loggers:
        if isinstance(logger, WandbLogger):
            for gallery in galleries:
                logger.log_gallery(gallery, step)
