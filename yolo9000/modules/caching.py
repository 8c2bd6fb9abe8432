"""The part of the detector's LightningModule that keeps a frozen backbone's maps in the cache."""

from functools import cached_property
from pathlib import Path
from typing import Any, cast

from pytorch_lightning.utilities import move_data_to_device
from torch import Tensor

from espalier.io.console import say
from espalier.loading.batches import EvalBatch, TrainBatch
from espalier.loading.cache_room import CachedArray
from espalier.loading.feature_cache import FeatureCache
from espalier.loading.inputs import BatchInputs, Features
from yolo9000.cached_maps import SMALLEST_SIZE, FrozenFeatures
from yolo9000.models.detector import Detector
from yolo9000.models.head import HeadOutput
from yolo9000.models.network import TreeNetwork
from yolo9000.modules.base import TreeMethod
from yolo9000.modules.settings import Yolo9000Settings
from yolo9000.specs import DetectorSpec

FEATURES_TIME_SHARE = 0.45  # of `trainer.max_minutes`, at most


class CachingMethod(TreeMethod[Detector]):
    """With a frozen backbone, batches hold its cached maps in place of images."""

    spec_type = DetectorSpec
    spec: DetectorSpec
    settings: Yolo9000Settings

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self.settings = Yolo9000Settings(**settings)
        self._has_time_for_cache = True
        self._cache_is_full = False

    # These are made on first use, because `eval` builds its loaders before any hook of ours has run.

    @cached_property
    def frozen_features(self) -> FrozenFeatures:
        detector = self.ema_model.for_inference(self.compute_dtype)
        architecture = self.context.build_backbone.architecture()
        return FrozenFeatures(detector, architecture, self.data.fit, self.cache, self.trainer.datamodule.used_records())

    @cached_property
    def feature_cache(self) -> FeatureCache | None:
        """None if the backbone learns, or if there is no room or no time for a cache."""
        if not (self.settings.frozen and self._has_time_for_cache):
            return None
        features = self.frozen_features.cache_at(self.input_size)
        return features if self.frozen_features.has_room_for(features) else None

    def inputs_for_batches(self) -> BatchInputs:
        return BatchInputs(self.input_size, self.model.cell, self.feature_cache, self.model.needs_thumbnails)

    def cached_arrays(self) -> list[CachedArray]:
        return [self.feature_cache.cached_array] if self.feature_cache else []

    def on_fit_start(self) -> None:
        if self.settings.frozen and (minutes := self.context.settings.trainer.max_minutes):
            self._fit_features_into(FEATURES_TIME_SHARE * 60 * minutes)
        super().on_fit_start()
        self._fill_cache()

    def on_test_start(self) -> None:
        super().on_test_start()
        self._fill_cache()

    def _fit_features_into(self, seconds: float) -> None:
        """Lower an input size that the user has left to us, or else go without a cache."""
        may_shrink = self.data.size_is_chosen and self.trainer.ckpt_path is None
        size = self.frozen_features.largest_size_within(seconds, self.input_size, may_shrink)
        if size is None:
            self._has_time_for_cache = False
            say("There is no time to cache the features of all images, so they are computed as needed.")
            size = SMALLEST_SIZE if may_shrink else self.input_size
        if size != self.input_size:
            self.spec = self.spec.model_copy(update={"size": size})
            say(f"To leave time for training, the run takes data.size={size}.")

    def _fill_cache(self) -> None:
        if self.feature_cache and not self._cache_is_full:
            self.frozen_features.fill(self.feature_cache, "Features")
            self._cache_is_full = True

    def features_of(self, batch: TrainBatch) -> Features:
        if self.feature_cache:
            return Features(batch.images, batch.thumbnails)
        encoder = self.frozen_features.detector if self.settings.frozen else self.model
        return encoder.features(batch.images)

    def output_for(self, batch: EvalBatch) -> HeadOutput:
        if not self.feature_cache:
            return super().output_for(batch)
        records = getattr(getattr(self.data, batch.source), "test" if self.trainer.testing else "val")
        paths = [records.path(row) for row in batch.rows]
        return self.detect(self.inference.networks[batch.source], Features(batch.images, batch.thumbnails), paths)

    def output_for_file(self, path: Path, image: Tensor) -> HeadOutput:
        if not self.feature_cache:
            return super().output_for_file(path, image)
        features = move_data_to_device(self.inputs_for_batches().cached_batch([path]), self.device)
        return self.detect(self.inference.networks["labels"], features, [path])

    def detect(self, network: TreeNetwork, features: Features, paths: list[Path]) -> HeadOutput:
        """From the cached features of these image files."""
        return cast(Detector, network).detect(features)
