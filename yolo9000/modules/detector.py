"""The LightningModule of YOLO9000."""

from typing import Annotated, Any

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from espalier.errors import UserError
from espalier.loading.batches import EvalBatch, TrainBatch
from espalier.loading.cache_room import CachedArray
from espalier.loading.data_sets import DetectionData, Split
from espalier.loading.feature_cache import FeatureCache
from espalier.training.schedules import LONGEST_OPENING
from yolo9000.cached_maps import BATCH_SIZE, cached_maps
from yolo9000.models.anchors import anchors_for
from yolo9000.models.loss import LossSettings, region_loss
from yolo9000.models.neck import NeckSettings
from yolo9000.modules.base import TreeMethod, TreeSettings

SHARED_REACH = 12  # cells: where several answer for an object, each must be able to point at its centre


class Yolo9000Settings(TreeSettings):
    anchors: (
        Annotated[int, Field(ge=1, le=32)] | Annotated[list[tuple[PositiveFloat, PositiveFloat]], Field(min_length=1)]
    )
    frozen: bool
    backbone_rate: PositiveFloat
    start_objectness: Annotated[float, Field(gt=0, lt=1)] | None
    neck: NeckSettings | None
    loss: LossSettings


class Yolo9000(TreeMethod):
    """With a frozen backbone, batches hold its cached maps in place of images."""

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self.settings = Yolo9000Settings(**settings)

    def survey(self, datamodule: Any) -> dict[str, Any]:
        data: DetectionData = datamodule.data
        if not len(data.boxes.train):
            raise UserError("A detector needs images with boxes. Set data.boxes, or use experiment=darknet19.")
        if self.settings.frozen and (keys := data.settings_that_need_pixels):
            raise UserError(
                f"{keys[0]} has no effect: a frozen backbone's maps are cached, at data.size and in the image's own "
                "colours. Leave it out, or set model.frozen=false."
            )
        spec, settings, anchors = super().survey(datamodule), self.settings, self.settings.anchors
        if isinstance(anchors, int):
            size = data.size if settings.frozen else data.train_size
            anchors = anchors_for(data.boxes.train, anchors, size, data.fit, self.context.seed)
        return spec | {
            "anchors": [list(anchor) for anchor in anchors],
            "neck": settings.neck and settings.neck.model_dump(),
            "reach": 1 if settings.loss.positives == 1 else SHARED_REACH,
        }

    def assemble(self, datamodule: Any) -> None:
        super().assemble(datamodule)
        if objectness := self.settings.start_objectness:
            # The errors of a random head would spoil a pretrained backbone, and take a short run long to unlearn.
            for network in (self.learner, self.detector):
                network.head.start_quietly(objectness)
        if self.settings.frozen:
            if self.data.fit != "stretch":
                raise UserError(
                    "A frozen backbone's maps are cached for data.fit=stretch. Use that, or model.frozen=false."
                )
            self.learner.backbone = self.detector.backbone

    def load_pretrained(self) -> None:
        super().load_pretrained()
        if self.settings.optimizer.name == "sgd" and not self.settings.frozen:
            self.learner.backbone.prepare_for_sgd()
            self.detector.load_state_dict(self.learner.state_dict())

    def prepare_inference(self) -> None:
        super().prepare_inference()
        if self.settings.frozen:
            architecture = self.context.build_backbone.architecture()
            self.maps = cached_maps(self.painter.detector, architecture, self.data.size, self.cache)

    def features_for_batches(self) -> FeatureCache | None:
        return self.maps if self.settings.frozen else None

    def cached_arrays(self) -> list[CachedArray]:
        return [self.maps.cached_array] if self.settings.frozen else []

    def on_fit_start(self) -> None:
        super().on_fit_start()
        self._fill_cache("train", "training")
        self._fill_cache("val", "validation")

    def on_test_start(self) -> None:
        super().on_test_start()
        self._fill_cache("test", "test")

    def _fill_cache(self, split: Split | str, what: str) -> None:
        if self.settings.frozen:
            batch_size = BATCH_SIZE[self.device.type]
            self.maps.fill(getattr(self.data.boxes, split), f"Features of the {what} box images", batch_size)
            self.maps.fill(getattr(self.data.labels, split), f"Features of the {what} label-only images", batch_size)

    def configure_optimizers(self) -> Any:
        boosts = dict.fromkeys(self.learner.backbone.parameters(), self.settings.backbone_rate)
        return self.settings.optimizer.build(self.learner, self.trainer, boosts)

    def training_step(self, batch: TrainBatch, batch_idx: int) -> Tensor:
        images, targets, _ = batch
        targets = targets._replace(
            box_classes=self.node_of_class[targets.box_classes], label_classes=self.node_of_class[targets.label_classes]
        )
        batch_size = self.trainer.datamodule.batch_size
        prior_steps = min(self.settings.loss.prior_images / batch_size, LONGEST_OPENING * self.trainer.max_steps)
        features = self.learner.features(images) if self.settings.frozen else self.learner(images)
        with torch.autocast(self.device.type, enabled=False):
            terms = region_loss(
                self.learner.head, features, targets, self.settings.loss, self.global_step < prior_steps
            )
        return self.total_loss({name: term / len(images) for name, term in terms.items()}, features, targets)

    def features(self, batch: EvalBatch) -> Tensor:
        return self.painter.detector.features(batch.images) if self.settings.frozen else super().features(batch)
