"""The LightningModule of R-CNN with context: fine-tuning, then the SVMs and box regressors, then the rescorers."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from espalier.checkpoints.checkpoint import Checkpoint
from espalier.distributed.cluster import cores_of_a_rank
from espalier.errors import UserError
from espalier.loading.cache_room import CachedArray
from espalier.loading.data_sets import Split
from espalier.proposals import SelectiveSearch
from espalier.records import Detections, Records
from espalier.report.sections import Evaluation
from espalier.stages import shared_map
from espalier.training.schedules import OptimizerSettings
from rcnn_context.detector.box_regression import RegressionSettings
from rcnn_context.detector.detection import CandidateSettings, LinearHeads, detect
from rcnn_context.detector.fine_tuning import RegionBatch, RegionBatches, SamplingSettings, fine_tuning_loss
from rcnn_context.detector.inputs import CachedViews
from rcnn_context.detector.mining import Miner
from rcnn_context.detector.network import RegionNetwork, RegionSettings
from rcnn_context.detector.svm import SvmSettings
from rcnn_context.modules.rescore import Rescore, RescoreSettings


class RcnnSettings(RescoreSettings):
    proposals: SelectiveSearch
    regions: RegionSettings
    sampling: SamplingSettings
    optimizer: OptimizerSettings
    new_layer_boost: PositiveFloat
    shift_weight: NonNegativeFloat
    svm: SvmSettings
    regression: RegressionSettings
    candidates: CandidateSettings


class RcnnContext(Rescore):
    """`Rescore`, with a detector of its own in front."""

    takes_steps = True
    settings_type = RcnnSettings

    def assemble(self, datamodule: Any) -> None:
        super().assemble(datamodule)
        backbone = self.context.build_backbone()
        self.network = RegionNetwork(backbone, len(self.classes), self.settings.regions)

    def batches(self, records: Records) -> RegionBatches:
        return RegionBatches(records, self.classes, self.views, self.settings.sampling)

    def load_weights(self, checkpoint: Checkpoint) -> None:
        if checkpoint.spec.get("classes") != self.spec["classes"]:
            raise UserError("The checkpoint was trained on other classes.")
        checkpoint.load_into(self.network, "network.")

    def cached_arrays(self) -> list[CachedArray]:
        return self.views.cached_arrays()

    def on_fit_start(self) -> None:
        super().on_fit_start()
        self._fill_cache(self.data.splits.train, "training")
        self._fill_cache(self.data.splits.val, "validation")

    def prepare_inference(self) -> None:
        network = self.network.for_inference(self.compute_dtype)
        architecture = self.context.build_backbone.architecture()
        self.views = CachedViews(self.settings.proposals, network, architecture, self.cache)

    def _fill_cache(self, records: Records, what: str) -> None:
        """Ahead of need, so that all cores and ranks share the work."""

        def search(row: int) -> None:
            self.views.proposals(records.root, records[row])

        threads = cores_of_a_rank(self.trainer.num_devices)
        shared_map(search, range(len(records)), f"Proposals for the {what} images", threads)
        if self.views.maps:
            self.views.maps.fill(records, f"Features of the {what} images")

    def configure_optimizers(self) -> Any:
        boosts = dict.fromkeys(self.network.new_parameters(), self.settings.new_layer_boost)
        return self.settings.optimizer.build(self.network, self.trainer, boosts)

    def training_step(self, batch: RegionBatch, batch_idx: int) -> Tensor:
        logits, shifts = self.network(batch.sources, batch.boxes)
        return self.total_loss(
            fine_tuning_loss(logits, shifts, batch, self.settings.shift_weight), (logits, shifts), batch
        )

    def validation_step(self, batch: RegionBatch, batch_idx: int, dataloader_idx: int = 0) -> None:
        is_right = self.network(batch.sources, batch.boxes)[0].argmax(1) == batch.classes
        self.keep(dict(zip(batch.rows, is_right.view(len(batch.rows), -1).float().mean(1).tolist(), strict=True)))

    def stages(self) -> dict[str, Callable[[], Any]]:
        return {"heads": self._fit_heads} | super().stages()

    def _fit_heads(self) -> dict[str, Any]:
        miner = Miner(self.data.splits.train, self.classes, self.views, self.settings.svm, self.settings.regression)
        return miner.fit(self.context.seed)._asdict()

    def on_test_start(self) -> None:
        super().on_test_start()
        self._fill_cache(self.data.splits.test, "test")

    @cached_property
    def heads(self) -> LinearHeads:
        return LinearHeads.from_state_dict(self.results["heads"], self.device)

    def detections(self, split: Split, row: int) -> Detections:
        records = getattr(self.data.splits, split)
        return detect(self.views.network, self.heads, self.views(records.root, records[row]), self.settings.candidates)

    def evaluate(self, split: Split, predictions: dict[int, Any]) -> Evaluation:
        if split == "test":
            return super().evaluate(split, predictions)
        # Before the SVMs there are no detections, so fine-tuning is judged on sampled regions.
        accuracy = float(np.mean(list(predictions.values())))
        return Evaluation({"val/region_accuracy": accuracy, "val/score": accuracy}, ["val/region_accuracy"], [])
