"""Steady images a second of `train.py` on the 9k tree, against the dense head, a bare loop and the bare backbone."""

import statistics
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from benchmarks.dense import DenseDetector
from benchmarks.measure import median_milliseconds, print_ratios, python
from espalier.distributed.devices import PRECISIONS, choose_accelerator, has_bf16
from espalier.io.curves import read_curves
from espalier.settings.composition import compose
from espalier.training.average import update_average
from espalier.training.wiring import build_method, read_data
from yolo9000.models.loss import region_loss
from yolo9000.modules.detector import Yolo9000

SIZE = 416
WARM_UP = 4
BATCH = {"cpu": 8, "cuda": 32}
STEPS = {"cpu": 20, "cuda": 60}


class DenseYolo9000(Yolo9000):
    """The baseline, in the very same loop."""

    def load_pretrained(self) -> None:
        self.use_network(DenseDetector(self.model))


def main(root: Path, accelerator: str, folder: Path) -> None:
    device = choose_accelerator(accelerator)
    words = [f"data.root={root}", f"model.tree={root}/darknet/9k.tree", "backbone.weights=none", "trainer.max_steps=99"]
    words += [f"data.train_sizes=[{SIZE}]", f"data.batch_size={BATCH[device]}", f"trainer.accelerator={device}"]
    dense = _command(
        [*words, "trainer.precision=32", f"model._target_={__name__}.DenseYolo9000"], folder / "dense", device
    )
    target_ratios = {"32-true": 1.8}
    if has_bf16(device):
        target_ratios["bf16-mixed"] = 3
    for precision, target in target_ratios.items():
        ours = _command([*words, f"trainer.precision={precision}"], folder / precision, device)
        loop, backbone = _bare(words, device, PRECISIONS[precision])
        title = f"A step of train.py at {SIZE}, {BATCH[device]} images, {precision}"
        print_ratios(title, {"dense float32": dense, "ours": ours}, "ms", {"ours": target})
        print_ratios("Against its backbone alone", {"backbone": backbone, "ours": ours}, "ms", {"ours": 0.65})
        print_ratios("Against a bare loop", {"bare loop": loop, "ours": ours}, "ms", {"ours": round(1 / 1.05, 3)})
        print(f"  {1000 * BATCH[device] / ours:.1f} images a second")


def _command(words: list[str], folder: Path, device: str) -> float:
    """The median milliseconds of a step, as the run logs them."""
    speeds: list[float] = []
    command = python("train.py", *words, f"run.dir={folder}")
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while len(speeds) < STEPS[device]:
            if process.poll() is not None:
                raise RuntimeError(f"This failed: {' '.join(command)}")
            time.sleep(1)
            speeds = [
                row["speed/images_per_second"] for row in read_curves(folder / "metrics.csv") if "loss/total" in row
            ]
        process.kill()
    return 1000 * BATCH[device] / statistics.median(speeds[WARM_UP:])


def _bare(words: list[str], device: str, dtype: torch.dtype) -> tuple[float, float]:
    config = compose(words)
    data: Any = read_data(config)
    method: Any = build_method(config)
    method.set_up(data)
    method.to(device)
    data.trainer = trainer = SimpleNamespace(max_steps=99, global_step=0, accumulate_grad_batches=1, num_devices=1)
    vars(trainer).update(global_rank=0, world_size=1, datamodule=data, lightning_module=method, gradient_clip_val=None)
    trainer.strategy = SimpleNamespace(root_device=torch.device(device))
    batches = iter(data.train_dataloader())
    model = method.model
    optimizer = method.settings.optimizer.build(model, trainer)["optimizer"]
    autocast = torch.autocast(device, dtype, enabled=dtype != torch.float32)

    def step() -> None:
        batch = data.on_after_batch_transfer(data.transfer_batch_to_device(next(batches), torch.device(device), 0), 0)
        with autocast:
            output = model(batch.images)
        terms = region_loss(output, model.head, method.with_nodes(batch.targets), method.settings.loss, True)
        optimizer.zero_grad()
        (torch.stack(list(terms.values())).sum() / len(batch.images)).backward()
        optimizer.step()
        update_average(method.ema_model, model, 100, 0.99)

    images = torch.randint(256, (BATCH[device], SIZE, SIZE, 3), dtype=torch.uint8, device=device)

    def backbone() -> None:
        with autocast:
            model.backbone_maps(images)[-1].float().square().mean().backward()

    times = median_milliseconds({"loop": step, "backbone": backbone}, STEPS[device] - WARM_UP)
    return times["loop"], times["backbone"]
