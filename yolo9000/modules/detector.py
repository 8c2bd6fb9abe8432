"""The LightningModule of YOLO9000."""

import statistics
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, cast

import torch
from pydantic import Field, PositiveFloat
from pytorch_lightning.utilities import move_data_to_device
from torch import Tensor

from espalier.backbones.siglip import INSTALL_HINT, Siglip, has_transformers
from espalier.checkpoints.checkpoint import Checkpoint, read_checkpoint
from espalier.diagnosis.box_cases import BoxCases
from espalier.diagnosis.boxes import diagnose_boxes
from espalier.errors import UserError, some_of
from espalier.io.console import say
from espalier.loading.batches import EvalBatch, Targets, TrainBatch
from espalier.loading.cache_room import CachedArray
from espalier.loading.data_sets import DetectionData, Split
from espalier.loading.feature_cache import FeatureCache
from espalier.loading.inputs import BatchInputs, Features
from espalier.metrics.detection import DetectionEvaluator
from espalier.metrics.thresholds import Outcomes, best_threshold
from espalier.records import Candidates, Records
from espalier.report.sections import Evaluation, in_split
from espalier.settings.validation import AddedClasses
from espalier.training.schedules import MAX_WARMUP_SHARE, layer_rates
from yolo9000.cached_maps import SMALLEST_SIZE, FrozenFeatures
from yolo9000.evaluation.predictions import ImagePrediction
from yolo9000.evaluation.remedies import describe_training
from yolo9000.evaluation.scoring import LabelScores
from yolo9000.hierarchy.labels import match_labels
from yolo9000.models.aligned_loss import aligned_loss
from yolo9000.models.anchor_free_head import AnchorFreeHead, AnchorFreeOutput
from yolo9000.models.anchor_heads import AnchorHead, AnchorOutput
from yolo9000.models.anchors import anchors_for
from yolo9000.models.detector import Detector
from yolo9000.models.head import HeadOutput
from yolo9000.models.loss import LossSettings, region_loss
from yolo9000.models.neck import NeckSettings
from yolo9000.models.refiner_loss import refiner_loss
from yolo9000.modules.base import TreeMethod, TreeSettings, warn_of_leaves_without_images
from yolo9000.names import pseudo_boxes
from yolo9000.names.detector import NamedDetector
from yolo9000.names.encoders import RESULT, NameEncoders
from yolo9000.names.placement import add_classes, name_untrained_nodes, untrained_nodes
from yolo9000.names.words import Dictionary
from yolo9000.specs import Design, DetectorSpec, NameSpec, TreeSpec
from yolo9000.wordtree import WordTree

VOTING_REACH = 12  # cells
LEAST_F1 = 0.05  # below it, the best threshold is a matter of chance, and none is stored
FEATURES_TIME_SHARE = 0.45  # of `trainer.max_minutes`, at most

AnchorCount = Annotated[int, Field(ge=1, le=32)]
AnchorShapes = Annotated[list[tuple[PositiveFloat, PositiveFloat]], Field(min_length=1)]


class Yolo9000Settings(TreeSettings):
    anchors: AnchorCount | AnchorShapes | None
    frozen: bool
    backbone_rate: PositiveFloat
    layer_decay: Annotated[float, Field(gt=0, le=1)]
    start_objectness: Annotated[float, Field(gt=0, lt=1)] | None
    neck: NeckSettings | None
    loss: LossSettings
    text_model: str | None = None
    teacher: str | None = None


class Yolo9000(TreeMethod[Detector]):
    """With a frozen backbone, batches hold its cached maps in place of images."""

    spec_type = DetectorSpec
    spec: DetectorSpec
    settings: Yolo9000Settings
    names: NameSpec | None  # those of the spec, with the classes that `eval` adds
    _siglip_maps: Callable[[list[Path]], Tensor]  # with a feature cache and name-only classes

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self.settings = Yolo9000Settings(**settings)
        self._has_time_for_cache = True
        self._cache_is_full = False
        self._added_classes: AddedClasses | None = None
        self._pseudo_boxed: Records | None = None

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
        design = self._design()
        tree_spec = self.survey_tree(data)
        return DetectorSpec(
            **dict(tree_spec),
            names=self._survey_names(tree_spec),
            box_classes=data.boxes.train.box_classes(),
            category_ids=dict(data.category_ids),
            anchors=[list(anchor) for anchor in self._anchors(data)],
            neck=self.settings.neck,
            design=design,
            reach=VOTING_REACH if design == "voting" else AnchorHead.reach,
        )

    def _design(self) -> Design:
        if self.settings.anchors is None:
            return "anchor_free"
        # Darknet's head can only learn an object from the cell of its centre.
        return "voting" if self.settings.loss.positives > 1 else "darknet"

    def _anchors(self, data: DetectionData) -> list[tuple[float, float]]:
        if not isinstance(self.settings.anchors, int):
            return self.settings.anchors or []
        input_size = data.size if self.settings.frozen else data.train_size
        return anchors_for(data.boxes.train, self.settings.anchors, input_size, data.fit, self.context.seed)

    def assemble(self, datamodule: Any) -> None:
        self.names = self.spec.names
        if self._added_classes is not None:
            self.names = add_classes(self.spec, self._added_classes, self.settings.text_model, self._dictionary)
        super().assemble(datamodule)
        if objectness := self.settings.start_objectness:
            # The errors of a random head would spoil a pretrained backbone, and take a short run long to unlearn.
            for network in (self.model, self.ema_model):
                if isinstance(network.head, AnchorHead):
                    network.head.start_at_anchors(objectness)
        if self.settings.frozen:
            if self.data.fit == "letterbox":
                raise UserError(
                    "A frozen backbone's maps cannot be cached for data.fit=letterbox. Set model.frozen=false."
                )
            self.model.backbone = self.ema_model.backbone  # which takes no gradient
        self.scoring_cost = 1 / self.data.window**2

    def load_pretrained(self) -> None:
        super().load_pretrained()
        if self.settings.optimizer.name == "sgd" and not self.settings.frozen:
            self.model.backbone.prepare_for_sgd()
            self.restart_average()

    # Name-only classes. They play no part in training, and join the network for the test.

    def add_classes(self, classes: AddedClasses) -> None:
        self._added_classes = classes

    @property
    def _dictionary(self) -> Dictionary:
        return Dictionary(self.cache, self.context.data_root)

    @property
    def _text_model_for_training(self) -> str | None:
        """Only a tree that the user wrote asks for name-only classes."""
        return None if self.settings.tree in (None, "none", "wordnet", "supercategory") else self.settings.text_model

    def _survey_names(self, spec: TreeSpec) -> NameSpec | None:
        text_model = self._text_model_for_training
        nodes = untrained_nodes(spec.tree.build(), spec.trained_labels)
        if text_model and nodes and has_transformers():
            classes = some_of(spec.tree.names[node] for node in nodes)
            say(f"These classes have no training image, and are found from their names: {classes}.")
            return name_untrained_nodes(spec, text_model, self._dictionary)
        warn_of_leaves_without_images(spec, f"To find them from their names: {INSTALL_HINT}" if text_model else "")
        return None

    @property
    def needs_wordnet(self) -> bool:
        return super().needs_wordnet or bool(self._text_model_for_training and has_transformers())

    def fetch(self) -> None:
        super().fetch()
        if (text_model := self._text_model_for_training) and has_transformers():
            Siglip(text_model, self.cache).fetch()

    @cached_property
    def tree(self) -> WordTree:
        return (self.names or self.spec).tree.build()

    def match_new_labels(self, labels: list[str]) -> dict[str, int]:
        return match_labels(self.tree, labels, "the checkpoint's tree", self.names.by_synset if self.names else None)

    @property
    def name_only_nodes(self) -> Collection[int]:
        if self.names is None or not self.trainer.testing or self.checks_labels:
            return ()
        return set(self.names.name_only(self.spec.trained_labels))

    def _encoders(self, names: NameSpec) -> NameEncoders:
        return NameEncoders.of(names, self.results.get(RESULT), self.cache, self.device)

    def prepare_inference(self) -> None:
        name_only = self.name_only_nodes
        if not (self.names and name_only):
            super().prepare_inference()
            return
        trained = self.ema_model.for_inference(self.compute_dtype)
        named = NamedDetector(trained, self.spec.trained_labels, self.names, self._encoders(self.names))
        # Box images need SigLIP only if they are scored for a class that the trained head lacks.
        box_nodes = [self.nodes[label] for label in self.scored_classes["boxes"]]
        self.infer_with({"boxes": named if named.head.is_name_only[box_nodes].any() else trained, "labels": named})

    def _draw_pseudo_boxes(self, teacher: str) -> None:
        labels = self.data.labels.train
        if pseudo_boxes.RESULT not in self.results:  # a resumed run has them
            self.results[pseudo_boxes.RESULT] = pseudo_boxes.draw(
                read_checkpoint(teacher),
                labels,
                self.spec,
                self.context,
                self.settings.text_model,
                self.device,
                self.compute_dtype,
            )
        self._pseudo_boxed = pseudo_boxes.with_boxes(labels, self.results[pseudo_boxes.RESULT])

    # The cache of a frozen backbone's maps.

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
        model = self.model
        return BatchInputs(self.input_size, model.cell, self.feature_cache, model.needs_thumbnails, self._pseudo_boxed)

    def cached_arrays(self) -> list[CachedArray]:
        return [self.feature_cache.cached_array] if self.feature_cache else []

    def on_fit_start(self) -> None:
        if self.spec.design == "anchor_free" and self.device.type == "cuda" and _must_be_deterministic():
            raise UserError("On a GPU, PyTorch cannot train this head with trainer.deterministic=true. Leave it out.")
        if self.settings.frozen and (minutes := self.context.settings.trainer.max_minutes):
            self._fit_features_into(FEATURES_TIME_SHARE * 60 * minutes)
        if self.names and not self.checks_labels:
            self.results[RESULT] = self._encoders(self.names).to_store()
        super().on_fit_start()
        self._fill_cache()
        if self.settings.teacher and not self.checks_labels:
            self._draw_pseudo_boxes(self.settings.teacher)

    def on_test_start(self) -> None:
        super().on_test_start()
        self._fill_cache()
        self._fill_siglip_cache()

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

    def _fill_siglip_cache(self) -> None:
        named = self.inference.networks["labels"]
        if not (self.feature_cache and isinstance(named, NamedDetector)):
            return
        sources = [source for source, network in self.inference.networks.items() if network is named]
        of_test = replace(self.frozen_features, splits=[getattr(self.data, source).test for source in sources])
        self._siglip_maps = of_test.reader(of_test.siglip_cache_at(self.input_size, named.siglip), "SigLIP's features")

    # Training and evaluation.

    def configure_optimizers(self) -> Any:
        rate_factors = layer_rates(self.model.backbone, self.settings.backbone_rate, self.settings.layer_decay)
        return self.settings.optimizer.build(self.model, self.trainer, rate_factors)

    def training_step(self, batch: TrainBatch, batch_idx: int) -> Tensor:
        targets = self.with_nodes(batch.targets)
        encoder = self.frozen_features.detector if self.settings.frozen else self.model
        output = self.model.from_features(self._features(batch, encoder))
        with torch.autocast(self.device.type, enabled=False):
            terms = self._loss_terms(output, targets)
        return self.total_loss(terms, output, targets)

    def _loss_terms(self, output: HeadOutput, targets: Targets) -> dict[str, Tensor]:
        early_steps = MAX_WARMUP_SHARE * self.trainer.max_steps
        match output, self.model.head:
            case AnchorFreeOutput() as output, AnchorFreeHead() as head:
                start = max(0, 1 - self.global_step / early_steps)
                terms = aligned_loss(output, head, targets, self.settings.loss, start)
                return terms | refiner_loss(output, head, targets, self.settings.loss)
            case AnchorOutput() as output, AnchorHead() as head:
                prior_steps = self.settings.loss.prior_images / self.trainer.datamodule.batch_size
                with_prior = self.global_step < min(prior_steps, early_steps)
                sums = region_loss(output, head, targets, self.settings.loss, with_prior)
                return {name: term / len(output.boxes) for name, term in sums.items()}
        raise TypeError(f"There is no loss for {type(output).__name__}")

    def evaluate_boxes(
        self, split: Split, records: Records, predictions: list[ImagePrediction], label_scores: LabelScores | None
    ) -> Evaluation:
        classes = self.scored_classes["boxes"]
        detections = Candidates.join([prediction.detections for prediction in predictions])
        scores = DetectionEvaluator(records, detections, classes, self.data.protocol).score()
        metrics = in_split(split, scores.all_metrics())
        if split == "test":
            ap50 = {**(label_scores.ap50 if label_scores else {}), **scores.ap50}
            name_only = self.name_only_nodes
            if of_names := [value for label, value in ap50.items() if self.nodes[label] in name_only]:
                metrics["test/map50_name_only"] = statistics.fmean(of_names)
            tree = self.tree.of_classes(self.nodes[label] for label in classes)
            box_counts = self.data.boxes.train.box_counts() if self.has_own_training_images else {}
            training = describe_training(self.data, self.input_size, self.settings.evaluation, box_counts)
            return Evaluation(metrics, [], []).before(
                diagnose_boxes(split, scores, self.spec.threshold, tree, training)
            )

        # Label-only images have a say, since their classes score lower and would otherwise never be shown.
        label_outcomes = [label_scores.outcomes] if label_scores else []
        threshold = best_threshold(Outcomes.of(scores.errors), *label_outcomes, least_f1=LEAST_F1)
        self.spec = self.spec.model_copy(update={"threshold": threshold})  # the checkpoint that follows stores it
        if threshold is None or not self.trainer.is_global_zero:
            return Evaluation(metrics, [], [])
        return Evaluation(metrics, [], BoxCases(records, scores.errors, classes, threshold).galleries())

    def load_weights(self, checkpoint: Checkpoint) -> None:
        super().load_weights(checkpoint)
        self.spec = self.spec.model_copy(update={"threshold": checkpoint.spec.get("threshold")})

    def output_for(self, batch: EvalBatch) -> HeadOutput:
        if not self.feature_cache:
            return super().output_for(batch)
        features = Features(batch.images, batch.thumbnails)
        network = self.inference.networks[batch.source]
        if not isinstance(network, NamedDetector):
            return cast(Detector, network).detect(features)
        records = getattr(self.data, batch.source).test
        return network.detect(features, self._siglip_maps(list(map(records.path, batch.rows))).to(self.device))

    def output_for_file(self, path: Path, image: Tensor) -> HeadOutput:
        if not self.feature_cache:
            return super().output_for_file(path, image)
        features = move_data_to_device(self.inputs_for_batches().cached_batch([path]), self.device)
        network = self.inference.networks["labels"]
        if not isinstance(network, NamedDetector):
            return cast(Detector, network).detect(features)
        return network.detect(features, self._siglip_maps([path]).to(self.device))

    def _features(self, batch: TrainBatch, encoder: Detector) -> Features:
        return Features(batch.images, batch.thumbnails) if self.feature_cache else encoder.features(batch.images)


def _must_be_deterministic() -> bool:
    return torch.are_deterministic_algorithms_enabled() and not torch.is_deterministic_algorithms_warn_only_enabled()
