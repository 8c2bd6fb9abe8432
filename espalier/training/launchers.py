"""Telling Lightning who has started the ranks, and how many."""

import torch
from pytorch_lightning.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)

from espalier.distributed import cluster
from espalier.errors import UserError

type Devices = int | str | list[int]  # as Lightning takes them: a number, `auto`, or their indices


class OneGpuPerTask(SLURMEnvironment):
    """With `--gpus-per-task=1` a task sees only its own GPU. To Lightning it then is a node with one device."""

    def local_rank(self) -> int:
        return 0

    def node_rank(self) -> int:
        return self.global_rank()

    def validate_settings(self, num_devices: int, num_nodes: int) -> None:
        """SLURM's counts of nodes and tasks do not describe these."""


def lightning_environment(accelerator: str) -> ClusterEnvironment:
    """The plugin for the launcher that started this process. Without a launcher, Lightning starts the ranks."""
    if cluster.under_torchrun():
        return TorchElasticEnvironment()
    if not cluster.under_srun():
        return LightningEnvironment()
    sees_one_gpu = accelerator == "cuda" and torch.cuda.device_count() == 1
    environment_class = OneGpuPerTask if sees_one_gpu else SLURMEnvironment
    try:
        # Lightning's requeue would leave a checkpoint of its own, and later load it over the best weights.
        return environment_class(auto_requeue=False)
    except RuntimeError as error:
        raise UserError(str(error)) from error


def launched_devices(environment: ClusterEnvironment, devices: Devices, nodes: int) -> dict[str, Devices]:
    """The trainer's arguments `devices` and `num_nodes`. If both settings are left at 1, the launcher decides."""
    if isinstance(environment, OneGpuPerTask):
        return {"devices": 1, "num_nodes": environment.world_size()}
    if devices == 1 and nodes == 1 and (shape := cluster.launched_shape()):
        return {"devices": shape.ranks_per_node, "num_nodes": shape.nodes}
    return {"devices": devices, "num_nodes": nodes}
