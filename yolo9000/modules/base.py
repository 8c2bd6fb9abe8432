"""What the LightningModules of the detector and of the classifier share."""

import copy
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, cast

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from espalier.checkpoints.checkpoint import Checkpoint
from espalier.checkpoints.migrations import migrate_checkpoint
from espalier.diagnosis.bootstrap import metric_draws
from espalier.diagnosis.held_out import HeldOut, HeldOutBoxes, HeldOutLabels
from espalier.errors import some_of
from espalier.io.console import say
from espalier.loading.batches import EvalBatch, Targets
from espalier.loading.data_sets import DetectionData, Split
from espalier.method import Method
from espalier.records import Candidates, Records
from espalier.report.sections import Evaluation, in_split
from espalier.settings.validation import Settings
from espalier.training.average import update_average
from espalier.training.schedules import OptimizerSettings
from yolo9000.evaluation.predictions import ImagePrediction, predict_images
from yolo9000.evaluation.scoring import LabelScores, score_label_images
from yolo9000.evaluation.visualisation import Visualiser
from yolo9000.hierarchy.labels import match_labels, tree_for_data
from yolo9000.models.head import HeadOutput
from yolo9000.models.network import TreeNetwork
from yolo9000.networks import EMA_MODEL_KEY, EMA_PREFIX, MODEL_KEY, build_network
from yolo9000.options import EvaluationSettings, evaluation_options
from yolo9000.postprocess import Options
from yolo9000.specs import ClassifierSpec, DetectorSpec, StoredTree, TreeSpec
from yolo9000.transfer import transfer_weights
from yolo9000.wordtree import WordTree

Source = Literal["boxes", "labels"]  # the set that an image comes from
ImageKey = tuple[Source, int]  # with the image's row in that set

HEADLINE_METRICS = ("map50", "map", "map50_label_only", "map50_name_only", "top1")
NO_EVALUATION = Evaluation({}, [], [])


class TreeSettings(Settings):
    tree: str | None
    senses: dict[str, str] | None
    average_decay: Annotated[float, Field(ge=0, lt=1)]
    optimizer: OptimizerSettings
    evaluation: EvaluationSettings


@dataclass(frozen=True)
class Inference:
    """What is made anew from the weights before each evaluation. It is no `nn.Module`, so checkpoints leave it out."""

    networks: Mapping[Source, TreeNetwork]
    options: Mapping[Source, Options]
    visualiser: Visualiser


class TreeMethod[Network: TreeNetwork](Method):
    """Trains a network whose classes form a tree, and scores the moving average of its weights."""

    settings: TreeSettings
    spec: ClassifierSpec | DetectorSpec
    node_of_class: Tensor  # for the class indices of a batch

    # The two networks are registered under the names that checkpoints know them by.

    @property
    def model(self) -> Network:
        """It takes the gradient steps."""
        return cast(Network, self.get_submodule(MODEL_KEY))

    @property
    def ema_model(self) -> Network:
        """The exponential moving average of `model`. This one is scored and shipped."""
        return cast(Network, self.get_submodule(EMA_MODEL_KEY))

    @property
    def input_size(self) -> int:
        return self.spec.size if self.data.size_is_chosen else self.data.size

    @property
    def tree(self) -> WordTree:
        """That of the classes that are scored."""
        return self.model.head.tree

    @property
    def name_only_nodes(self) -> Collection[int]:
        return ()

    @property
    def needs_wordnet(self) -> bool:
        return self.settings.tree in (None, "wordnet")

    # Making the networks.

    def survey_tree(self, data: DetectionData) -> TreeSpec:
        """The part of the spec that does not depend on the kind of network."""
        tree, nodes = tree_for_data(data, self.settings.tree, self.settings.senses, self.cache)
        trained_labels = {*data.boxes.train.box_classes(), *data.labels.train.label_classes()}
        return TreeSpec(
            tree=StoredTree.of(tree),
            nodes=nodes,
            untrained_labels=sorted(nodes.keys() - trained_labels),
            size=data.size,
            fit=data.fit,
            canvas=None,
        )

    def assemble(self, datamodule: Any) -> None:
        self.data: DetectionData = datamodule.data
        self.use_network(build_network(self.spec, self.context.build_backbone()))

        # A checkpoint may be scored on other data than it was trained on.
        new_labels = [label for label in self.data.classes if label not in self.spec.nodes]
        self.nodes = self.spec.nodes | self.match_new_labels(new_labels)
        node_of_class = torch.tensor([self.nodes[label] for label in self.data.classes])
        self.register_buffer("node_of_class", node_of_class, persistent=False)
        object_counts = [np.bincount(split.box_table().images) for split in self.data.boxes]
        self._most_objects = int(np.concatenate(object_counts).max(initial=0))
        self.scored_classes: dict[Source, list[str]] = {
            "boxes": sorted({label for records in self.data.boxes for label in records.box_classes()}),
            "labels": sorted({label for records in self.data.labels for label in records.label_classes()}),
        }

    def match_new_labels(self, labels: list[str]) -> dict[str, int]:
        return match_labels(self.tree, labels, "the checkpoint's tree")

    def use_network(self, network: TreeNetwork) -> None:
        """Make it the model, and a copy of it the EMA model."""
        self.add_module(MODEL_KEY, network)
        self.add_module(EMA_MODEL_KEY, copy.deepcopy(network).requires_grad_(False))

    def fetch(self) -> None:
        from yolo9000.hierarchy.wordnet import find_wordnet  # nltk takes a second to import

        super().fetch()
        if self.needs_wordnet:
            folder = find_wordnet(self.cache, self.context.data_root or Path())
            say(f"WordNet is in {folder}, which every node must see.")

    # Weights and checkpoints.

    def load_pretrained(self) -> None:
        self.model.backbone.load_pretrained(self.cache)
        self.restart_average()

    def load_weights(self, checkpoint: Checkpoint) -> None:
        for network in (self.model, self.ema_model):
            checkpoint.load_into(network, EMA_PREFIX)

    def start_from(self, checkpoint: Checkpoint) -> None:
        say(f"From init_from: {transfer_weights(self.model, checkpoint)}.")
        self.restart_average()

    def restart_average(self) -> None:
        self.ema_model.load_state_dict(self.model.state_dict())

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        if "optimizer_states" not in checkpoint:  # nothing resumes from it, so the EMA model is enough
            weights = checkpoint["state_dict"]
            checkpoint["state_dict"] = {key: weights[key] for key in weights if key.startswith(EMA_PREFIX)}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        migrate_checkpoint(checkpoint)  # to resume, Lightning reads the file itself

    # Training.

    def configure_optimizers(self) -> Any:
        return self.settings.optimizer.build(self.model, self.trainer)

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        step = self.global_step
        super().optimizer_step(*args, **kwargs)
        update_average(self.ema_model, self.model, step, self.settings.average_decay)

    def with_nodes(self, targets: Targets) -> Targets:
        """The same targets, with nodes of the tree in place of the data's class indices."""
        return targets._replace(
            box_classes=self.node_of_class[targets.box_classes],
            label_classes=self.node_of_class[targets.label_classes],
        )

    # Validation and test.

    def prepare_inference(self) -> None:
        network = self.ema_model.for_inference(self.compute_dtype)
        self.infer_with({"boxes": network, "labels": network})

    def infer_with(self, networks: Mapping[Source, TreeNetwork]) -> None:
        options = {}
        for source, classes in self.scored_classes.items():
            if classes:
                nodes = [self.nodes[label] for label in classes]
                head = networks[source].head
                options[source] = evaluation_options(self.settings.evaluation, head, nodes, self._most_objects)
        threshold = self.spec.threshold if isinstance(self.spec, DetectorSpec) else None
        visualiser = Visualiser(
            networks["labels"], self.output_for_file, self.nodes, self.input_size, self.data.fit, threshold
        )
        self.inference = Inference(networks, options, visualiser)

    def output_for_file(self, path: Path, image: Tensor) -> HeadOutput:
        """For one label-only image, which is given both as its file and as the network's input (1, H, W, 3)."""
        return self.inference.networks["labels"](image.to(self.device))

    def output_for(self, batch: EvalBatch) -> HeadOutput:
        return self.inference.networks[batch.source](batch.images)

    def infer(self, batch: EvalBatch) -> dict[ImageKey, ImagePrediction]:
        head = self.inference.networks[batch.source].head
        predictions = predict_images(self.output_for(batch), head, self.inference.options[batch.source], batch)
        return {(batch.source, row): prediction for row, prediction in zip(batch.rows, predictions, strict=True)}

    def evaluate(self, split: Split, predictions: dict[ImageKey, ImagePrediction]) -> Evaluation:
        label_evaluation, label_scores = self._evaluate_labels(split, *self._of_source("labels", split, predictions))
        box_evaluation = self.evaluate_boxes(split, *self._of_source("boxes", split, predictions), label_scores)
        evaluation = box_evaluation.before(label_evaluation)
        score = {"val/score": _validation_score(evaluation.metrics)} if split == "val" else {}
        headline_keys = [f"{split}/{name}" for name in HEADLINE_METRICS]
        return replace(evaluation, metrics=evaluation.metrics | score, headline_keys=headline_keys)

    def evaluate_boxes(
        self, split: Split, records: Records, predictions: list[ImagePrediction], label_scores: LabelScores | None
    ) -> Evaluation:
        """A classifier has none. `label_scores` are those of the label-only images, if there are any."""
        return NO_EVALUATION

    def _evaluate_labels(
        self, split: Split, records: Records, predictions: list[ImagePrediction]
    ) -> tuple[Evaluation, LabelScores | None]:
        if not records:
            return NO_EVALUATION, None
        box_nodes = None
        if isinstance(self.spec, DetectorSpec):
            box_nodes = {self.nodes[label] for label in self.spec.box_classes}
        classes = self.scored_classes["labels"]
        scores = score_label_images(
            records, predictions, classes, self.tree, self.nodes, box_nodes, self.name_only_nodes
        )
        galleries = self.inference.visualiser.galleries(records, scores) if self.trainer.is_global_zero else []
        evaluation = Evaluation(in_split(split, scores.metrics), [], [*scores.sections, *galleries])
        if split == "test":
            draws = metric_draws("top1", records, lambda weights: weights @ scores.outcomes.is_hit / weights.sum(1))
            evaluation = replace(evaluation, draws=draws)
        return evaluation, scores

    def held_out_predictions(self, predictions: dict[ImageKey, ImagePrediction]) -> list[HeldOut]:
        held_out: list[HeldOut] = []
        records, of_boxes = self._of_source("boxes", "test", predictions)
        if records:
            detections = Candidates.join([prediction.detections for prediction in of_boxes])
            held_out.append(HeldOutBoxes(records, self.scored_classes["boxes"], detections))
        records, of_labels = self._of_source("labels", "test", predictions)
        if records:
            top5 = Candidates.join([each.classification.top5 for each in of_labels if each.classification])
            held_out.append(HeldOutLabels(records, self.scored_classes["labels"], top5))
        return held_out

    def _of_source(
        self, source: Source, split: Split, predictions: dict[ImageKey, ImagePrediction]
    ) -> tuple[Records, list[ImagePrediction]]:
        rows = [row for image_source, row in predictions if image_source == source]
        splits = self.data.boxes if source == "boxes" else self.data.labels
        return getattr(splits, split).take(rows), [predictions[source, row] for row in rows]


def _validation_score(metrics: Mapping[str, float]) -> float:
    """The mean of one metric for box images and one for label-only images, as far as the data has these."""
    of_boxes = metrics.get("val/map50")
    of_labels = metrics.get("val/map50_label_only", metrics.get("val/top1"))
    values = [value for value in (of_boxes, of_labels) if value is not None]
    return sum(values) / len(values)


def warn_of_leaves_without_images(spec: TreeSpec, cure: str = "") -> None:
    tree = spec.tree.build()
    leaves = sorted(set(tree.leaves) - set(spec.nodes.values()))
    if names := [tree.names[node] for node in leaves]:
        say(f"These leaves of the tree have no image, and so can never be predicted: {some_of(names)}. {cure}".strip())
