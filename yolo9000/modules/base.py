"""What the LightningModules of the detector and of the classifier share."""

import copy
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from espalier.checkpoints.checkpoint import Checkpoint
from espalier.errors import some_of
from espalier.io.console import say
from espalier.loading.batches import EvalBatch
from espalier.loading.data_sets import DetectionData, Split
from espalier.method import Method
from espalier.records import Records
from espalier.report.sections import Evaluation, Section
from espalier.settings.validation import Settings
from espalier.training.average import update_average
from espalier.training.schedules import OptimizerSettings
from yolo9000.evaluation import Scores, score_box_images, score_label_images
from yolo9000.hierarchy.labels import match_labels, tree_for_data
from yolo9000.models.detector import WEIGHTS_PREFIX, Detector
from yolo9000.models.transfer import inherit
from yolo9000.outcomes import EvaluationSettings, Examiner, Outcome
from yolo9000.visualisation import Painter
from yolo9000.wordtree import WordTree

HEADLINE = ("map50", "map", "map50_label_only", "top1")


class TreeSettings(Settings):
    tree: str | None
    senses: dict[str, str] | None
    average_decay: Annotated[float, Field(ge=0, lt=1)]
    optimizer: OptimizerSettings
    evaluation: EvaluationSettings


class TreeMethod(Method):
    """`learner` takes the gradient steps. `detector` is its moving average: the one that is scored and shipped."""

    settings: Any
    node_of_class: Tensor

    def survey(self, datamodule: Any) -> dict[str, Any]:
        data: DetectionData = datamodule.data
        tree, nodes = tree_for_data(data, self.settings.tree, self.settings.senses, self.cache)
        _name_classes_without_images(tree, nodes)
        layout: dict[str, Any] = {"anchors": [], "neck": None, "reach": 1, "size": data.size, "fit": data.fit}
        trained = {*data.boxes.train.box_classes(), *data.labels.train.label_classes()}
        layout["untrained_labels"] = sorted(nodes.keys() - trained)
        layout["category_ids"] = dict(data.category_ids)
        return {"tree": tree.state_dict(), "nodes": nodes, "box_classes": data.boxes.train.box_classes()} | layout

    def assemble(self, datamodule: Any) -> None:
        self.data: DetectionData = datamodule.data
        self.learner = Detector.from_spec(self.spec, self.context.build_backbone)
        self.detector = copy.deepcopy(self.learner).requires_grad_(False)
        known = self.spec["nodes"]
        new_labels = [name for name in self.data.classes if name not in known]
        self.nodes = known | match_labels(self.detector.head.tree, new_labels, "the checkpoint's tree")
        node_of_class = torch.tensor([self.nodes[name] for name in self.data.classes])
        self.register_buffer("node_of_class", node_of_class, persistent=False)
        self.classes = {
            "boxes": sorted({name for records in self.data.boxes for name in records.box_classes()}),
            "labels": sorted({name for records in self.data.labels for name in records.label_classes()}),
        }

    def fetch(self) -> None:
        from yolo9000.hierarchy.wordnet import find_wordnet

        super().fetch()
        if self.settings.tree in (None, "wordnet"):
            folder = find_wordnet(self.cache, self.context.data_root or Path())
            say(f"WordNet is in {folder}, which every node must see.")

    def load_pretrained(self) -> None:
        self.learner.backbone.load_pretrained(self.cache)
        self.detector.load_state_dict(self.learner.state_dict())

    def load_weights(self, checkpoint: Checkpoint) -> None:
        for network in (self.learner, self.detector):
            checkpoint.load_into(network, WEIGHTS_PREFIX)

    def start_from(self, checkpoint: Checkpoint) -> None:
        say(f"From init_from: {inherit(self.learner, checkpoint)}.")
        self.detector.load_state_dict(self.learner.state_dict())

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        if "optimizer_states" not in checkpoint:  # nothing resumes from it, so it needs no learner
            weights = checkpoint["state_dict"]
            checkpoint["state_dict"] = {key: weights[key] for key in weights if key.startswith(WEIGHTS_PREFIX)}

    def configure_optimizers(self) -> Any:
        return self.settings.optimizer.build(self.learner, self.trainer)

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        step = self.global_step
        super().optimizer_step(*args, **kwargs)
        update_average(self.detector, self.learner, step, self.settings.average_decay)

    def prepare_inference(self) -> None:
        nodes = {source: [self.nodes[name] for name in names] for source, names in self.classes.items()}
        self.examiner = Examiner(self.detector.head, nodes, self.settings.evaluation)
        fused = self.detector.for_inference(self.compute_dtype)
        self.painter = Painter(fused, self.nodes, self.data.size, self.data.fit)  # not a submodule: it is not saved

    def features(self, batch: EvalBatch) -> Tensor:
        return self.painter.detector(batch.images)

    def infer(self, batch: EvalBatch) -> dict[Any, Outcome]:
        outcomes = self.examiner(self.features(batch), batch)
        return {(batch.source, row): outcome for row, outcome in zip(batch.rows, outcomes, strict=True)}

    def evaluate(self, split: Split, predictions: dict[Any, Outcome]) -> Evaluation:
        metrics, sections = dict[str, float](), list[Section]()
        for source, classes in self.classes.items():
            if rows := [row for origin, row in predictions if origin == source]:
                records: Records = getattr(getattr(self.data, source), split).take(rows)
                scores = self._score(source, records, [predictions[source, row] for row in rows], classes)
                metrics, sections = metrics | scores.metrics, sections + scores.sections
                if self.trainer.is_global_zero:
                    sections += self.painter.galleries(source, records, scores)
        if split == "val":
            both = [metrics.get("map50"), metrics.get("map50_label_only", metrics.get("top1"))]
            known = [figure for figure in both if figure is not None]
            metrics["score"] = sum(known) / len(known)
        headline = [f"{split}/{name}" for name in HEADLINE]
        return Evaluation({f"{split}/{name}": value for name, value in metrics.items()}, headline, sections)

    def _score(self, source: str, records: Records, outcomes: list[Outcome], classes: list[str]) -> Scores:
        if source == "boxes":
            return score_box_images(records, outcomes, classes, self.data.protocol)
        boxed_nodes = None if self.detector.is_classifier else {self.nodes[name] for name in self.spec["box_classes"]}
        return score_label_images(records, outcomes, classes, self.detector.head.tree, self.nodes, boxed_nodes)


def _name_classes_without_images(tree: WordTree, nodes: dict[str, int]) -> None:
    leaves = set(range(len(tree))) - set(tree.parents.tolist())
    if idle := [tree.names[node] for node in sorted(leaves - set(nodes.values()))]:
        say(f"Leaves of the tree that have no image, and so cannot be learnt: {some_of(idle)}.")
