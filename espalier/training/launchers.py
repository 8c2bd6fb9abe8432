"""Telling Lightning who has started the ranks, and how many."""

from typing import Any

import torch
from pytorch_lightning.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)

from espalier.distributed import cluster
from espalier.errors import UserError


class OneGpuATask(SLURMEnvironment):
    """With `--gpus-per-task=1` a task sees only its own GPU. To Lightning it then is a node with one device."""

    def local_rank(self) -> int:
        return 0

    def node_rank(self) -> int:
        return self.global_rank()

    def validate_settings(self, num_devices: int, num_nodes: int) -> None:
        """SLURM's counts of nodes and tasks do not describe these."""


def lightning_environment(accelerator: str) -> ClusterEnvironment:
    if cluster.under_torchrun():
        return TorchElasticEnvironment()
    if not cluster.under_srun():
        return LightningEnvironment()
    sees_one_gpu = accelerator == "cuda" and torch.cuda.device_count() == 1
    kind = OneGpuATask if sees_one_gpu else SLURMEnvironment
    try:
        # Lightning's requeue would leave a checkpoint of its own, and later load it over the best weights.
        return kind(auto_requeue=False)
    except RuntimeError as error:
        raise UserError(str(error)) from error


def launched_devices(environment: ClusterEnvironment, devices: Any, nodes: int) -> dict[str, Any]:
    """The trainer's `devices` and `num_nodes`. Those of the launcher replace the defaults."""
    if isinstance(environment, OneGpuATask):
        devices, nodes = 1, environment.world_size()
    elif (devices, nodes) == (1, 1):
        devices, nodes = cluster.launched_shape() or (1, 1)
    return {"devices": devices, "num_nodes": nodes}
