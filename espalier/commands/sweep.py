"""The jobs of `espalier train --multirun`, and the comparison that it ends with."""

import os
import shutil
import uuid
from dataclasses import dataclass, field
from pathlib import Path

from espalier.distributed.cluster import under_srun
from espalier.errors import UserError
from espalier.io.console import is_first_rank, say
from espalier.io.files import read_json, write_json
from espalier.settings.components import Config

# PyTorch and Lightning are imported late, because they take seconds and a typo need not wait.


@dataclass(frozen=True)
class Sweep:
    """A job may run on another machine, and can return only its metric. So it leaves a note of where it has written."""

    notes: Path = field(default_factory=lambda: Path("runs", f".sweep-{uuid.uuid4().hex}").absolute())

    def run_job(self, config: Config, typed: set[str], job: int) -> float | None:
        """It returns its metric to the sweeper."""
        from espalier.checkpoints.checkpoint import read_checkpoint
        from espalier.checkpoints.run_folder import RunFolder
        from espalier.training.lifecycle import train

        if config["trainer"]["devices"] != 1 and not under_srun():
            raise UserError(
                "With --multirun each rank would replay the whole sweep. Start the jobs one by one, or through "
                "submitit with hydra.launcher.tasks_per_node."
            )
        sweep_folder = config["run"]["dir"]
        folder = None
        if sweep_folder is not None:
            config["run"]["dir"] = os.path.join(str(sweep_folder), str(job))
            folder = RunFolder(Path(config["run"]["dir"]).expanduser())
        if folder and folder.metrics.exists():  # a sweep that resumes keeps its finished jobs
            if folder.last.exists():
                folder.continued_config(read_checkpoint(folder.last), config, typed)  # refuses other settings
        else:
            folder = train(config, typed, job)

        if not is_first_rank():
            return None
        metric = config["metric"]
        score = folder.score(metric)
        say(f"Job {job} returns {metric} = {score:.4f}{folder.caveats(metric)}")
        note = {"job": job, "run": str(folder.path), "metric": metric, "sweep": sweep_folder}
        write_json(self.notes / f"{job}.json", note)
        return score

    def compare_jobs(self) -> None:
        """Those that have finished, even if others have failed."""
        notes = sorted(map(read_json, self.notes.glob("*.json")), key=lambda note: note["job"])
        shutil.rmtree(self.notes, ignore_errors=True)
        if len(notes) > 1:
            from espalier.checkpoints.run_folder import RunFolder
            from espalier.diagnosis.comparison import compare_runs

            folders = [RunFolder(Path(note["run"])) for note in notes]
            try:
                compare_runs(folders, notes[0]["metric"], notes[0]["sweep"])
            except UserError as error:  # it must not take the place of a job's error
                say(f"The jobs cannot be compared. {error}")
