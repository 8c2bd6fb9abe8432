"""The LightningModule of `experiment=rescore`: it fits rescorers on other detectors' results."""

from collections.abc import Sequence

import numpy as np
import torch

from espalier.checkpoints.checkpoint import Checkpoint
from espalier.diagnosis.box_advice import CHECK_LABELS, Remedies
from espalier.errors import UserError
from espalier.io.console import say
from espalier.loading.cache_room import CachedArray
from espalier.loading.data_sets import Split
from espalier.loading.feature_cache import FeatureCache
from espalier.records import Candidates, Records
from espalier.training.datamodule import BoxDataModule
from espalier.vision.images import record_size
from rcnn_context.evaluation import Comparison
from rcnn_context.feature_maps import MappedImage, MappedImages, cached_feature_maps
from rcnn_context.modules.base import Found, Rescoring
from rcnn_context.settings import RescoreSettings
from rcnn_context.spec import RescoreSpec


class Rescore(Rescoring):
    takes_steps = False
    spec_type = RescoreSpec
    settings_type = RescoreSettings
    remedies = Remedies(
        small_objects="a larger input for your detector",
        poor_boxes="a larger input or a longer training for your detector",
        crowds="a higher IoU threshold in your detector's NMS, which leaves the choice to the rescorer",
        duplicates="results for more images, from which the rescorer can learn to drop them",
        wrong_labels=CHECK_LABELS,
        missing_labels=CHECK_LABELS,
    )

    settings: RescoreSettings
    spec: RescoreSpec

    def survey(self, datamodule: BoxDataModule) -> RescoreSpec:
        data = datamodule.data
        sees_images = self.settings.images and _has_images(data.splits.val, data.splits.test)
        if self.settings.rescoring.use == "visual" and not sees_images:
            raise UserError("model.rescoring.use=visual needs every image file, and model.images=true.")
        return RescoreSpec(
            classes=list(data.classes),
            category_ids=data.category_ids,
            detector_count=len(data.given["val"]),
            sees_images=sees_images,
            ids_are_names=data.ids_are_names,
        )

    def assemble(self, datamodule: BoxDataModule) -> None:
        super().assemble(datamodule)
        if (count := len(self.data.given["test"])) != self.spec.detector_count:
            raise UserError(f"The checkpoint is for {self.spec.detector_count} detectors, not for {count}.")
        # When a checkpoint scores other data, that data may number its classes differently.
        self._data_to_spec_class = np.array([self.spec.classes.index(name) for name in self.data.classes])
        self.maps: FeatureCache | None = None
        if self.spec.sees_images:
            self.backbone = self.context.build_backbone().requires_grad_(False).to(memory_format=torch.channels_last)

    def fetch(self) -> None:
        if self.settings.images:
            super().fetch()

    def load_weights(self, checkpoint: Checkpoint) -> None:
        if self.spec.sees_images:
            super().load_weights(checkpoint)

    def prepare_inference(self) -> None:
        if self.spec.sees_images and self.settings.images and _has_images(self.data.splits.test):
            backbone = self.backbone.fused(self.compute_dtype)
            architecture = self.context.build_backbone.architecture()
            self.maps = cached_feature_maps(backbone, architecture, self.settings.size, self.cache)

    def cached_arrays(self) -> list[CachedArray]:
        return [self.maps.cached_array] if self.maps else []

    def mapped_images(self, records: Records) -> MappedImages | None:
        if not (maps := self.maps):
            return None
        maps.fill(records, f"Features of {len(records):,} images")

        def mapped(row: int) -> MappedImage:
            (feature_map,) = maps.get([records.path(row)])
            return MappedImage(torch.from_numpy(feature_map), record_size(records.root, records[row]))

        return mapped

    def held_out_detections(self) -> list[Found]:
        return [self._found("val", row) for row in range(len(self.records("val")))]

    def infer(self, batch: list[int]) -> dict[int, Found]:
        return {row: self._found("test", row) for row in batch}

    def _found(self, split: Split, row: int) -> Found:
        found = [candidates.of(row) for candidates in self.data.given[split]]
        return [detections._replace(classes=self._data_to_spec_class[detections.classes]) for detections in found]

    def baselines(self, records: Records, results: Sequence[Candidates], fused: Candidates) -> Comparison:
        """Of several detectors, the input is the one that validated best."""
        alone = [self.evaluator(records, candidates).score() for candidates in results]
        if not (fusion := self.fitted.fusion):
            return {"input": alone[0]}
        return {
            "input": alone[fusion.best_detector],
            **{f"detector_{number}": result for number, result in enumerate(alone, start=1)},
            "wbf": self.evaluator(records, fused).score(),
        }


def _has_images(*splits: Records) -> bool:
    paths = [records.path(row) for records in splits for row in range(len(records))]
    missing = [path for path in paths if not path.is_file()]
    if missing:
        say(f"No rescorer sees the images: {len(missing):,} of {len(paths):,} files are missing, such as {missing[0]}.")
    return not missing
