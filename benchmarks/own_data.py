"""A whole run of `yolo9000_fast` on the Aquarium set, against the time of Ultralytics' usual 100 epochs of YOLO26-N.

Ultralytics is AGPL, so it is no dependency of ours. It is installed into an environment of its own, and only timed.
"""

import json
import os
import subprocess
import time
from pathlib import Path

import yaml

from benchmarks.measure import print_ratios, python
from benchmarks.peers import install_apart
from espalier.distributed.devices import choose_accelerator, usable_cores

USUAL_EPOCHS = 100
TIMED_EPOCHS = 2  # the faster one counts
TRAINING_SCRIPT = """
import json, sys, time
from ultralytics import YOLO, settings

settings.update({name: False for name, value in settings.items() if value is True})  # telemetry and all loggers
data, epochs, device = sys.argv[1:]
model, times = YOLO("yolo26n.yaml"), []
for event in ("on_train_epoch_start", "on_fit_epoch_end"):
    model.add_callback(event, lambda trainer: times.append(time.perf_counter()))
model.train(data=data, epochs=int(epochs), imgsz=640, device=device, pretrained=False, amp=False, plots=False)
with open("epochs.json", "w") as file:
    json.dump([end - start for start, end in zip(times[::2], times[1::2])], file)
"""


def main(root: Path, accelerator: str, folder: Path) -> None:
    aquarium = root.parent / "own-data" / "aquarium"
    device = choose_accelerator(accelerator)
    seconds = {"YOLO26-N": USUAL_EPOCHS * ultralytics_epoch_seconds(aquarium, device, folder)}

    words = [f"data.boxes={aquarium}", f"run.dir={folder}/run", f"cache.dir={folder}/cache"]
    start = time.perf_counter()
    command = python("train.py", "experiment=yolo9000_fast", f"trainer.accelerator={device}", *words)
    subprocess.run(command, check=True)
    seconds["ours"] = time.perf_counter() - start

    print_ratios(
        f"Aquarium: {USUAL_EPOCHS} epochs at 640, and our whole run from a cold cache", seconds, "s", {"ours": 5}
    )
    print("  YOLO26-N was timed with random weights. Its accuracy was not measured.")


def ultralytics_epoch_seconds(data_set: Path, device: str, folder: Path) -> float:
    """Of training and validation, with its telemetry and downloads off."""
    interpreter = install_apart("ultralytics", folder)

    own_copy = data_set.copy(folder / "data")  # Ultralytics writes into a set's folder
    description = yaml.safe_load((own_copy / "data.yaml").read_text())
    (folder / "data.yaml").write_text(
        yaml.safe_dump(description | {"path": str(own_copy), "train": "train", "val": "valid", "test": "test"})
    )
    settings_folder = folder / "Ultralytics"
    settings_folder.mkdir()
    (settings_folder / "Arial.ttf").touch()  # it would be downloaded, although nothing is drawn

    environment = os.environ | {
        "OMP_NUM_THREADS": str(usable_cores()),
        "YOLO_AUTOINSTALL": "false",
        "YOLO_CONFIG_DIR": str(folder),
        "YOLO_OFFLINE": "true",
    }
    command = [str(interpreter), "-c", TRAINING_SCRIPT, "data.yaml", str(TIMED_EPOCHS), device]
    subprocess.run(command, check=True, cwd=folder, env=environment)
    return min(json.loads((folder / "epochs.json").read_text()))
