"""The LightningModule of YOLO9000."""

from functools import cached_property
from typing import Annotated, Any

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from espalier.errors import UserError
from espalier.loading.batches import EvalBatch, TrainBatch
from espalier.loading.cache_room import CachedArray
from espalier.loading.data_sets import DetectionData
from espalier.loading.feature_cache import FeatureCache
from espalier.records import Records
from espalier.training.schedules import MAX_WARMUP_SHARE
from yolo9000.cached_maps import BATCH_SIZE, cached_maps
from yolo9000.models.anchor_heads import AnchorHead, AnchorOutput
from yolo9000.models.anchors import anchors_for
from yolo9000.models.detector import Detector
from yolo9000.models.loss import LossSettings, region_loss
from yolo9000.models.neck import NeckSettings
from yolo9000.modules.base import TreeMethod, TreeSettings
from yolo9000.specs import DetectorSpec

VOTING_REACH = 12  # cells

AnchorCount = Annotated[int, Field(ge=1, le=32)]
AnchorShapes = Annotated[list[tuple[PositiveFloat, PositiveFloat]], Field(min_length=1)]


class Yolo9000Settings(TreeSettings):
    anchors: AnchorCount | AnchorShapes
    frozen: bool
    backbone_rate: PositiveFloat
    start_objectness: Annotated[float, Field(gt=0, lt=1)] | None
    neck: NeckSettings | None
    loss: LossSettings


class Yolo9000(TreeMethod[Detector]):
    """With a frozen backbone, batches hold its cached maps in place of images."""

    spec_type = DetectorSpec
    settings: Yolo9000Settings

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self.settings = Yolo9000Settings(**settings)

    # Making the networks.

    def survey(self, datamodule: Any) -> DetectorSpec:
        data: DetectionData = datamodule.data
        if not len(data.boxes.train):
            raise UserError("A detector needs images with boxes. Set data.boxes, or use experiment=darknet19.")
        if self.settings.frozen and (keys := data.settings_that_need_pixels):
            raise UserError(
                f"{keys[0]} has no effect: a frozen backbone's maps are cached, at data.size and in the image's own "
                "colours. Leave it out, or set model.frozen=false."
            )
        # Darknet's head can only learn an object from the cell of its centre.
        has_several_cells = self.settings.loss.positives > 1
        return DetectorSpec(
            **dict(self.survey_tree(data)),
            box_classes=data.boxes.train.box_classes(),
            category_ids=dict(data.category_ids),
            anchors=[list(anchor) for anchor in self._anchors(data)],
            neck=self.settings.neck,
            design="voting" if has_several_cells else "darknet",
            reach=VOTING_REACH if has_several_cells else AnchorHead.reach,
        )

    def _anchors(self, data: DetectionData) -> list[tuple[float, float]]:
        if not isinstance(self.settings.anchors, int):
            return self.settings.anchors
        input_size = data.size if self.settings.frozen else data.train_size
        return anchors_for(data.boxes.train, self.settings.anchors, input_size, data.fit, self.context.seed)

    def assemble(self, datamodule: Any) -> None:
        super().assemble(datamodule)
        if objectness := self.settings.start_objectness:
            # The errors of a random head would spoil a pretrained backbone, and take a short run long to unlearn.
            for network in (self.model, self.ema_model):
                network.head.start_at_anchors(objectness)
        if self.settings.frozen:
            if self.data.fit != "stretch":
                raise UserError(
                    "A frozen backbone's maps are cached for data.fit=stretch. Use that, or model.frozen=false."
                )
            self.model.backbone = self.ema_model.backbone  # which takes no gradient

    def load_pretrained(self) -> None:
        super().load_pretrained()
        if self.settings.optimizer.name == "sgd" and not self.settings.frozen:
            self.model.backbone.prepare_for_sgd()
            self.restart_average()

    # The cache of a frozen backbone's maps.

    @cached_property
    def feature_cache(self) -> FeatureCache:
        """Made on first use, because `eval` builds its loaders before any hook of ours has run."""
        detector = self.ema_model.for_inference(self.compute_dtype)
        return cached_maps(detector, self.context.build_backbone.architecture(), self.data.size, self.cache)

    def features_for_batches(self) -> FeatureCache | None:
        return self.feature_cache if self.settings.frozen else None

    def cached_arrays(self) -> list[CachedArray]:
        return [self.feature_cache.cached_array] if self.settings.frozen else []

    def on_fit_start(self) -> None:
        super().on_fit_start()
        self._fill_cache("training", self.data.boxes.train, self.data.labels.train)
        self._fill_cache("validation", self.data.boxes.val, self.data.labels.val)

    def on_test_start(self) -> None:
        super().on_test_start()
        self._fill_cache("test", self.data.boxes.test, self.data.labels.test)

    def _fill_cache(self, split_name: str, box_images: Records, label_images: Records) -> None:
        if self.settings.frozen:
            batch_size = BATCH_SIZE[self.device.type]
            self.feature_cache.fill(box_images, f"Features of the {split_name} box images", batch_size)
            self.feature_cache.fill(label_images, f"Features of the {split_name} label-only images", batch_size)

    # Training and evaluation.

    def configure_optimizers(self) -> Any:
        rate_factors = dict.fromkeys(self.model.backbone.parameters(), self.settings.backbone_rate)
        return self.settings.optimizer.build(self.model, self.trainer, rate_factors)

    def training_step(self, batch: TrainBatch, batch_idx: int) -> Tensor:
        targets = self.with_nodes(batch.targets)
        output = self._forward(self.model, batch.images)
        with torch.autocast(self.device.type, enabled=False):
            terms = region_loss(output, self.model.head, targets, self.settings.loss, self._has_prior())
        mean_terms = {name: term / len(batch.images) for name, term in terms.items()}
        return self.total_loss(mean_terms, output, targets)

    def output_for(self, batch: EvalBatch) -> AnchorOutput:
        return self._forward(self.inference.network, batch.images)

    def _forward(self, detector: Detector, images_or_maps: Tensor) -> AnchorOutput:
        backbone_maps = [images_or_maps] if self.settings.frozen else detector.backbone_maps(images_or_maps)
        neck_maps = detector.neck_maps(backbone_maps)
        with torch.autocast(self.device.type, enabled=False):  # boxes need float32
            return detector.head(neck_maps)

    def _has_prior(self) -> bool:
        """Whether the run is still early enough for boxes to be pulled towards their anchors."""
        steps = self.settings.loss.prior_images / self.trainer.datamodule.batch_size
        return self.global_step < min(steps, MAX_WARMUP_SHARE * self.trainer.max_steps)
