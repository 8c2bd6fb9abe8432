"""The folder that a command writes to."""

import os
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
from espalier.io.console import is_first_rank
from espalier.io.curves import read_curves
from espalier.io.files import read_json, write_text
from espalier.io.outputs import claiming, written_by
from espalier.settings import overrides
from espalier.settings.components import Config, with_names
from espalier.settings.recipes import DATA_KEYS, PATH_KEYS

EVALUATION_OUTPUTS = ("config.yaml", "metrics.json", "report.html")
TRAINING_OUTPUTS = (*EVALUATION_OUTPUTS, "checkpoints", "metrics.csv", "wandb")
_CHOSEN_FOLDER = "ESPALIER_RUN_DIR"  # how the first rank tells those that it launches
_STORES: list[object] = []  # the first rank may be the server of one, which must then stay up
_MAY_CHANGE_ON_RESUME = {
    *(
        f"trainer.{key}"
        for key in ("accelerator", "devices", "num_nodes", "precision", "compile", "accumulate_grad_batches")
    ),
    "data.workers",
}


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    @contextmanager
    def claimed(cls, named: str | None, stem: str, command: str, outputs: Collection[str]) -> Iterator[RunFolder]:
        """The folder that the user named, or a new one under `runs/`, for `command` alone to write `outputs` in.

        All ranks get the same folder. A mistyped command leaves no empty one behind.
        """
        path = Path(str(named)).expanduser() if named is not None else _default_folder(stem, command == "train")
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
        """A training run goes on with its own files, and a check is made anew. Other results are kept."""
        own = [name for name, writer in written_by(self.path).items() if writer == command]
        if command == "check" or (command == "train" and own):
            return own
        if command == "train" and self.last.exists():  # a copy without the marker, or an earlier release's run
            return TRAINING_OUTPUTS if self._has_our_config() else ["checkpoints"]
        return []

    def _has_our_config(self) -> bool:
        config = self.path / "config.yaml"
        return config.is_file() and b"\nrecipe: " in config.read_bytes()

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

    def checkpoint_to_resume(self, config: Config, may_be_finished: bool = False) -> Checkpoint | None:
        """None for a new run. A finished run, or one with other settings, is never overwritten."""
        cure = f"Choose another run.dir; add init_from={self.best} to start from its weights."
        if self.metrics.exists() and not may_be_finished:
            raise UserError(f"{self.path} holds a finished run. {cure}")
        if not self.last.exists():
            if self.best.exists() and not self._first_save.exists():
                raise UserError(f"{self.best} would be replaced, since there is no last.ckpt to resume from. {cure}")
            return None
        checkpoint = read_checkpoint(self.last)
        before, now = overrides.flatten(checkpoint.config), overrides.flatten(stored_config(config))
        changed = [key for key in now if before.get(key) != now[key]]
        changed += [key for key in before if key.endswith("._target_") and key not in now]  # a plug-in was taken out
        # A run that goes on compares its data itself. Of a finished one, only the paths can be compared.
        moved = DATA_KEYS if self.metrics.exists() else ()
        changed = [key for key in changed if key in moved or not _may_change(key, before.get(key), now.get(key))]
        if changed:
            differences = some_of(f"{key} was {before.get(key)} and is now {now.get(key)}" for key in changed)
            raise UserError(f"{self.path} holds a run with other settings: {differences}. {cure}")
        return checkpoint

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
            write_text(self.path / "config.yaml", text)


def _may_change(key: str, before: object, now: object) -> bool:
    """A file may move, but `none` is another setting."""
    if key in PATH_KEYS:
        return not {before, now} & {"none", "supercategory"}
    return key in _MAY_CHANGE_ON_RESUME


def _default_folder(stem: str, resumable: bool) -> Path:
    environment, job = os.environ, cluster.slurm_job()
    if _CHOSEN_FOLDER in environment and not (is_first_rank() or cluster.under_srun() or cluster.under_torchrun()):
        return Path(environment[_CHOSEN_FOLDER])
    if job and resumable:  # a requeued job keeps its id, and so finds its folder again
        return Path("runs", f"{stem}-{job.replace('_', '-')}")
    if cluster.under_srun():  # the tasks of one `srun` must agree
        return Path("runs", f"{stem}-{environment.get('SLURM_JOB_ID')}-{environment.get('SLURM_STEP_ID', 0)}")
    if cluster.under_torchrun():  # its store outlives the ranks, so a restart finds the folder too
        store, key = next(distributed.rendezvous("env://"))[0], f"{_CHOSEN_FOLDER}/{stem}"
        if is_first_rank() and not store.check([key]):
            store.set(key, str(_new_folder(stem)))
        _STORES.append(store)
        return Path(store.get(key).decode())
    if int(environment.get("NODE_RANK", 0)):
        raise UserError("Each node would choose its own folder. Set run.dir.")
    return _new_folder(stem)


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
