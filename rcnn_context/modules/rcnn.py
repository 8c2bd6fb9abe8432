"""The LightningModule of R-CNN with context: fine-tuning, then the SVMs and box regressors, then the rescorers."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from torch import Tensor

from espalier.checkpoints.checkpoint import Checkpoint
from espalier.diagnosis.box_advice import CHECK_LABELS, Remedies
from espalier.distributed.cluster import cores_of_a_rank
from espalier.errors import UserError
from espalier.loading.cache_room import CachedArray
from espalier.loading.data_sets import Split
from espalier.records import Detections, Records
from espalier.report.sections import Evaluation
from espalier.stages import shared_map
from espalier.training.datamodule import BoxDataModule
from espalier.training.schedules import OptimizerSettings
from rcnn_context.detector.box_regression import RegressionSettings
from rcnn_context.detector.detection import detect
from rcnn_context.detector.heads import LinearHeads
from rcnn_context.detector.inputs import CachedInputs
from rcnn_context.detector.loss import fine_tuning_loss
from rcnn_context.detector.mining import Miner
from rcnn_context.detector.network import build_network
from rcnn_context.detector.sampling import RegionBatch, RegionBatches, SamplingSettings
from rcnn_context.detector.svm import SvmSettings
from rcnn_context.feature_maps import MappedImage, MappedImages
from rcnn_context.modules.base import Found, Rescoring
from rcnn_context.settings import RcnnSettings
from rcnn_context.spec import ClassesSpec
from rcnn_context.state import State


class RcnnTrainingSettings(RcnnSettings):
    sampling: SamplingSettings
    optimizer: OptimizerSettings
    new_layer_boost: PositiveFloat
    shift_weight: NonNegativeFloat
    svm: SvmSettings
    regression: RegressionSettings


class RcnnContext(Rescoring):
    """The rescorers, with a detector of their own in front."""

    spec_type = ClassesSpec
    settings_type = RcnnTrainingSettings
    remedies = Remedies(
        small_objects="a larger model.proposals.side and model.proposals.most",
        poor_boxes="a larger model.proposals.most",
        crowds="a higher model.candidates.nms_iou",
        duplicates="a lower model.candidates.nms_iou",
        rare_class="more boxes of it",
        wrong_labels=CHECK_LABELS,
        missing_labels=CHECK_LABELS,
    )

    settings: RcnnTrainingSettings

    def survey(self, datamodule: BoxDataModule) -> ClassesSpec:
        if self.settings.rescoring.use == "visual" and self.settings.regions.mode != "shared":
            raise UserError("model.rescoring.use=visual needs the feature maps of model.regions.mode=shared.")
        return ClassesSpec(classes=list(datamodule.data.classes), category_ids=datamodule.data.category_ids)

    def assemble(self, datamodule: BoxDataModule) -> None:
        super().assemble(datamodule)
        self.network = build_network(self.context.build_backbone(), len(self.spec.classes), self.settings.regions)

    def load_weights(self, checkpoint: Checkpoint) -> None:
        # `init_from` may name a checkpoint of any method, so its spec need not be one of ours.
        if checkpoint.spec.get("classes") != self.spec.classes:
            raise UserError("The checkpoint was trained on other classes.")
        checkpoint.load_into(self.network, "network.")

    # Inputs.

    def prepare_inference(self) -> None:
        network = self.network.for_inference(self.compute_dtype)
        architecture = self.context.build_backbone.architecture()
        self.inputs = CachedInputs(self.settings.proposals, network, architecture, self.cache)

    def cached_arrays(self) -> list[CachedArray]:
        return self.inputs.cached_arrays()

    def on_fit_start(self) -> None:
        super().on_fit_start()
        self._fill_cache(self.data.splits.train, "training")
        self._fill_cache(self.data.splits.val, "validation")

    def on_test_start(self) -> None:
        super().on_test_start()
        self._fill_cache(self.data.splits.test, "test")

    def _fill_cache(self, records: Records, purpose: str) -> None:
        """Ahead of need, so that all cores and ranks share the work."""

        def search(row: int) -> None:
            self.inputs.proposals(records.root, records[row])

        threads = cores_of_a_rank(self.trainer.num_devices)
        shared_map(search, range(len(records)), f"Proposals for the {purpose} images", threads)
        if self.inputs.feature_cache:
            self.inputs.feature_cache.fill(records, f"Features of the {purpose} images")

    # Fine-tuning.

    def batches(self, records: Records) -> RegionBatches:
        return RegionBatches(records, self.spec.classes, self.inputs, self.settings.sampling)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        boosts = dict.fromkeys(self.network.new_parameters(), self.settings.new_layer_boost)
        return self.settings.optimizer.build(self.network, self.trainer, boosts)

    def training_step(self, batch: RegionBatch, batch_idx: int) -> Tensor:
        outputs = self.network(batch.sources, batch.boxes)
        terms = fine_tuning_loss(outputs, batch.targets, self.settings.shift_weight)
        return self.total_loss(terms, outputs, batch.targets)

    def validation_step(self, batch: RegionBatch, batch_idx: int, dataloader_idx: int = 0) -> None:
        """Before the SVMs exist there are no detections, so fine-tuning is judged by its accuracy on regions."""
        outputs = self.network(batch.sources, batch.boxes)
        is_right = outputs.logits.argmax(1) == batch.targets.classes
        image_accuracies = is_right.view(len(batch.rows), -1).float().mean(1)
        self.keep(dict(zip(batch.rows, image_accuracies.tolist(), strict=True)))

    def evaluate(self, split: Split, predictions: dict[int, Any]) -> Evaluation:
        """`predictions` has each image's detections in the test, and its accuracy in validation."""
        if split == "test":
            return super().evaluate(split, predictions)
        accuracy = float(np.mean(list(predictions.values())))
        return Evaluation({"val/region_accuracy": accuracy, "val/score": accuracy}, ["val/region_accuracy"], [])

    # The stages after it.

    def stages(self) -> dict[str, Callable[[], State]]:
        return {"heads": self._fit_heads} | super().stages()

    def _fit_heads(self) -> State:
        settings = self.settings
        miner = Miner(self.data.splits.train, self.spec.classes, self.inputs, settings.svm, settings.regression)
        return miner.fit(self.context.seed).state_dict()

    @cached_property
    def heads(self) -> LinearHeads:
        return LinearHeads.from_state_dict(self.results["heads"]).to(self.device)

    def held_out_detections(self) -> list[Found]:
        rows = range(len(self.records("val")))
        by_image = shared_map(partial(self._detections, "val"), rows, "Candidates", key="candidates")
        return [[Detections(*fields)] for fields in by_image]  # plain tuples after a resume

    def infer(self, batch: list[int]) -> dict[int, Found]:
        return {row: [self._detections("test", row)] for row in batch}

    def mapped_images(self, records: Records) -> MappedImages | None:
        def mapped(row: int) -> MappedImage:
            image = self.inputs(records.root, records[row])
            return MappedImage(image.source, image.size)

        return mapped if self.inputs.feature_cache else None

    def _detections(self, split: Split, row: int) -> Detections:
        records = self.records(split)
        image = self.inputs(records.root, records[row])
        return detect(self.inputs.network, self.heads, image, self.settings.candidates)
