"""The folder that a command writes to."""

import os
import re
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import yaml
from torch import distributed

from espalier.checkpoints.checkpoint import BEST_CHECKPOINT, Checkpoint, read_checkpoint, stored_config
from espalier.distributed import cluster
from espalier.errors import UserError, did_you_mean, some_of
from espalier.io.console import is_first_rank, say
from espalier.io.curves import read_curves
from espalier.io.files import read_json, write_text
from espalier.io.outputs import claiming, written_by
from espalier.settings import overrides, resuming
from espalier.settings.components import Config, with_names
from espalier.settings.recipes import DATA_KEYS

EVALUATION_OUTPUTS = ("bootstrap.json", "config.yaml", "metrics.json", "report.html")
TRAINING_OUTPUTS = (*EVALUATION_OUTPUTS, "checkpoints", "metrics.csv", "wandb")
_CHOSEN_FOLDER = "ESPALIER_RUN_DIR"  # how the first rank tells those that it launches
_STORES: list[object] = []  # the first rank may be the server of one, which must then stay up


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    @contextmanager
    def claimed(cls, named: str | None, stem: str, command: str, outputs: Collection[str]) -> Iterator[RunFolder]:
        """The folder that the user named, or a new one under `runs/`, for `command` alone to write `outputs` in.

        All ranks get the same folder. A mistyped command leaves no empty one behind.
        """
        path = Path(str(named)).expanduser() if named is not None else default_folder(stem, command == "train")
        os.environ[_CHOSEN_FOLDER] = str(path)
        folder, is_new = cls(path), named is None or not path.exists()
        try:
            with claiming(path, command, outputs, folder._replaceable_by(command)):
                yield folder
        finally:
            if is_new and is_first_rank():
                with suppress(OSError):
                    path.rmdir()

    def _replaceable_by(self, command: str) -> Collection[str]:
        """A training run goes on with its own files, and checks and comparisons are made anew. All else is kept."""
        own = [name for name, writer in written_by(self.path).items() if writer == command]
        if command in ("check", "compare") or (command == "train" and own):
            return own
        if command == "train" and self.last.exists():  # a copy without the marker, or an earlier release's run
            return TRAINING_OUTPUTS if self._has_our_config() else ["checkpoints"]
        return []

    def _has_our_config(self) -> bool:
        return self.config.is_file() and b"\nrecipe: " in self.config.read_bytes()

    @property
    def last(self) -> Path:
        return self.path / "checkpoints" / "last.ckpt"

    @property
    def best(self) -> Path:
        return self.path / BEST_CHECKPOINT

    def stage_file(self, stage: str) -> Path:
        return self.path / "checkpoints" / f"unfinished-{stage}.pt"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.json"

    @property
    def curves(self) -> Path:
        return self.path / "metrics.csv"

    @property
    def draws(self) -> Path:
        return self.path / "bootstrap.json"

    @property
    def config(self) -> Path:
        return self.path / "config.yaml"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @contextmanager
    def saving_both(self) -> Iterator[None]:
        """`best.ckpt` is written before `last.ckpt`. A kill between the two must not look like a kept model."""
        if self.last.exists() or not is_first_rank():
            yield
            return
        write_text(self._first_save, "")
        yield
        self._first_save.unlink()

    @property
    def _first_save(self) -> Path:
        return self.path / "checkpoints" / ".first-save"

    def checkpoint_to_resume(self) -> Checkpoint | None:
        """None for a new run. A finished run is never overwritten."""
        if self.metrics.exists():
            raise UserError(f"{self.path} holds a finished run. {self._cure}")
        if self.last.exists():
            return read_checkpoint(self.last)
        if self.best.exists() and not self._first_save.exists():
            raise UserError(f"{self.best} would be replaced, since there is no last.ckpt to resume from. {self._cure}")
        return None

    def continued_config(self, checkpoint: Checkpoint, config: Config, typed_keys: Collection[str]) -> Config:
        """The config with which this folder's run goes on. One with other settings than the run's is refused."""
        kept = resuming.settings_to_keep(checkpoint.config, config, typed_keys)
        config = overrides.apply(config, kept)
        # A run that goes on compares its data itself. Of a finished one, only the paths can be compared.
        fixed_paths = DATA_KEYS if self.metrics.exists() else ()
        if conflicts := resuming.conflicts(checkpoint.config, stored_config(config), fixed_paths):
            raise UserError(f"{self.path} holds a run with other settings: {some_of(conflicts)}. {self._cure}")
        if kept:
            say(f"The run keeps the settings that it started with: {' '.join(overrides.as_words(kept))}")
        return config

    @property
    def _cure(self) -> str:
        return f"Choose another run.dir; add init_from={self.best} to start from its weights."

    def score(self, metric: str) -> float:
        """A finished run's metric. One of validation that is not in `metrics.json` is the best of its curve."""
        rows = self._all_metrics()
        if not (values := [row[metric] for row in rows if metric in row]):
            known = {key for row in rows for key in row}
            raise UserError(f"The run has no metric {metric}.{did_you_mean(metric, known)}")
        return rows[0].get(metric, max(values) if metric.startswith("val/") else values[-1])

    def caveats(self, metric: str) -> str:
        """What to append to a line that shows `metric`."""
        split, known = metric.partition("/")[0], {key for row in self._all_metrics() for key in row}
        phrases = {"few_images": " (from few images)", "classes_left_out": " (some classes have no image there)"}
        return "".join(phrase for key, phrase in phrases.items() if f"{split}/{key}" in known)

    def _all_metrics(self) -> list[dict[str, float]]:
        return [read_json(self.metrics), *read_curves(self.curves)]

    def write_config(self, config: Config) -> None:
        if is_first_rank():
            for scrap in [*self.path.glob(".*.part"), *self.last.parent.glob(".*.part")]:  # of a write that was killed
                scrap.unlink(missing_ok=True)
            text = yaml.safe_dump(with_names(config), sort_keys=False, allow_unicode=True)
            write_text(self.config, text)


def default_folder(stem: str, resumable: bool) -> Path:
    """A folder under `runs/`. Each way of starting ranks has its own way of making them agree on one."""
    was_started_by_first_rank = not (is_first_rank() or cluster.under_srun() or cluster.under_torchrun())
    if was_started_by_first_rank and _CHOSEN_FOLDER in os.environ:
        return Path(os.environ[_CHOSEN_FOLDER])

    stem = re.sub(r"[^\w.-]+", "-", stem)  # it may come from a stranger's checkpoint, and must not lead elsewhere
    job = cluster.slurm_job()
    if job and resumable:  # a requeued job keeps its id, and so finds its folder again
        return Path("runs", f"{stem}-{job.replace('_', '-')}")
    if cluster.under_srun():
        return Path("runs", f"{stem}-{os.environ.get('SLURM_JOB_ID')}-{os.environ.get('SLURM_STEP_ID', 0)}")
    if cluster.under_torchrun():
        return _folder_from_torchruns_store(stem)
    if int(os.environ.get("NODE_RANK", 0)):
        raise UserError("Each node would choose its own folder. Set run.dir.")
    return _new_folder(stem)


def _folder_from_torchruns_store(stem: str) -> Path:
    """The store outlives the ranks, so a restart finds the folder too."""
    store, _, _ = next(distributed.rendezvous("env://"))
    key = f"{_CHOSEN_FOLDER}/{stem}"
    if is_first_rank() and not store.check([key]):
        store.set(key, str(_new_folder(stem)))
    _STORES.append(store)
    return Path(store.get(key).decode())


def _new_folder(stem: str) -> Path:
    stamped = f"runs/{stem}-{time.strftime('%Y%m%d-%H%M%S')}"
    path, attempt = Path(stamped), 1
    while True:
        try:
            path.mkdir(parents=True)  # claims the name, should two jobs start in one second
            return path
        except FileExistsError:
            if not path.parent.is_dir():
                raise UserError(f"{path.parent} is not a folder. Set run.dir.") from None
            attempt += 1
            path = Path(f"{stamped}-{attempt}")
        except OSError as error:
            raise UserError(f"Cannot make the folder {path}: {error.strerror}. Set run.dir.") from error
