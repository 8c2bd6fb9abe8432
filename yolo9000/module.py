"""The LightningModule of YOLO9000."""

import copy
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from espalier.batches import EvalBatch, TrainBatch
from espalier.checkpoints import Checkpoint
from espalier.datamodule import DetectionData, Split
from espalier.method import Method
from espalier.records import Records
from espalier.report.sections import Evaluation
from espalier.settings import Settings
from espalier.training.average import update_average
from espalier.training.schedules import LONGEST_OPENING, OptimizerSettings
from yolo9000.anchors import anchors_for
from yolo9000.detector import WEIGHTS_PREFIX, Detector
from yolo9000.evaluation import score_box_pictures, score_label_pictures
from yolo9000.gallery import galleries
from yolo9000.labels import match_labels, tree_for
from yolo9000.loss import LossSettings, region_loss
from yolo9000.outcomes import EvaluationSettings, Examiner, Outcome

HEADLINE = ("map50", "map", "map50_label_only", "top1")


class Yolo9000Settings(Settings):
    tree: Path | None
    anchors: (
        Annotated[int, Field(ge=1, le=32)] | Annotated[list[tuple[PositiveFloat, PositiveFloat]], Field(min_length=1)]
    )
    average_decay: Annotated[float, Field(ge=0, lt=1)]
    loss: LossSettings
    optimizer: OptimizerSettings
    evaluation: EvaluationSettings


class Yolo9000(Method):
    """`learner` takes the gradient steps. `detector` is its moving average: the one that is scored and shipped."""

    node_of_class: Tensor

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self.settings = Yolo9000Settings(**settings)

    def survey(self, datamodule: Any) -> dict[str, Any]:
        data: DetectionData = datamodule.data
        box_classes, anchors = data.boxes.train.box_classes(), self.settings.anchors
        tree, nodes = tree_for(data.classes, box_classes, self.settings.tree or data.tree_file)
        if isinstance(anchors, int):
            anchors = anchors_for(data.boxes.train, anchors, data.train_size, data.fit, self.run_config["seed"])
        return {
            "tree": tree.as_plain(),
            "nodes": nodes,
            "box_classes": box_classes,
            "anchors": [list(anchor) for anchor in anchors],
            "size": data.size,
            "fit": data.fit,
        }

    def assemble(self, datamodule: Any) -> None:
        self.data: DetectionData = datamodule.data
        self.batch_size: int = datamodule.batch_size
        self.learner = Detector.from_blueprint(self.blueprint, self.run_config["backbone"])
        self.detector = copy.deepcopy(self.learner).requires_grad_(False)
        known = self.blueprint["nodes"]
        new_labels = [name for name in self.data.classes if name not in known]
        self.nodes = known | match_labels(self.detector.head.tree, new_labels, "the checkpoint's tree")
        node_of_class = torch.tensor([self.nodes[name] for name in self.data.classes])
        self.register_buffer("node_of_class", node_of_class, persistent=False)
        self.classes = {
            "boxes": sorted({name for records in self.data.boxes for name in records.box_classes()}),
            "labels": sorted({name for records in self.data.labels for name in records.label_classes()}),
        }

    def load_pretrained(self) -> None:
        self.learner.backbone.load_pretrained(self.cache)
        self.detector.load_state_dict(self.learner.state_dict())

    def load_weights(self, checkpoint: Checkpoint) -> None:
        self.learner.load(checkpoint)
        self.detector.load(checkpoint)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        if "optimizer_states" not in checkpoint:  # nothing resumes from it, so it needs no learner
            weights = checkpoint["state_dict"]
            checkpoint["state_dict"] = {key: weights[key] for key in weights if key.startswith(WEIGHTS_PREFIX)}

    def configure_optimizers(self) -> Any:
        return self.settings.optimizer.build(self.learner, self.trainer)

    def training_step(self, batch: TrainBatch, batch_idx: int) -> Tensor:
        images, targets = batch
        targets = targets._replace(
            box_classes=self.node_of_class[targets.box_classes], label_classes=self.node_of_class[targets.label_classes]
        )
        prior_steps = min(self.settings.loss.prior_images / self.batch_size, LONGEST_OPENING * self.trainer.max_steps)
        features = self.learner(images)
        with torch.autocast(self.device.type, enabled=False):
            terms = region_loss(
                self.learner.head, features, targets, self.settings.loss, self.global_step < prior_steps
            )
        return self.total_loss({name: term / len(images) for name, term in terms.items()})

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        step = self.global_step
        super().optimizer_step(*args, **kwargs)
        update_average(self.detector, self.learner, step, self.settings.average_decay)

    def prepare_inference(self) -> None:
        nodes = {source: [self.nodes[name] for name in names] for source, names in self.classes.items()}
        self.examiner = Examiner(self.detector.head, nodes, self.settings.evaluation)
        self.extract = self.detector.for_inference(self.compute_dtype).forward  # not a submodule: it is not saved

    def infer(self, batch: EvalBatch) -> dict[Any, Outcome]:
        outcomes = self.examiner(self.extract(batch.images), batch)
        return {(batch.source, row): outcome for row, outcome in zip(batch.rows, outcomes, strict=True)}

    def evaluate(self, split: Split, predictions: dict[Any, Outcome]) -> Evaluation:
        def of(source: str) -> tuple[Records, list[Outcome], list[str]]:
            rows = [row for origin, row in predictions if origin == source]
            records = getattr(getattr(self.data, source), split).take(rows)
            return records, [predictions[source, row] for row in rows], self.classes[source]

        boxes, labels = of("boxes"), of("labels")
        figures, sections = score_box_pictures(*boxes)
        if len(labels[0]):
            boxed_nodes = {self.nodes[name] for name in self.blueprint["box_classes"]}
            scores = score_label_pictures(*labels, self.detector.head.tree, self.nodes, boxed_nodes)
            figures, sections = figures | scores.figures, sections + scores.sections
        if split == "val":
            for_labels = figures.get("map50_label_only", figures.get("top1", figures["map50"]))
            figures["score"] = (figures["map50"] + for_labels) / 2
        if self.trainer.is_global_zero:
            sets = {"Box pictures": boxes[0], "Label-only pictures": labels[0]}
            sections += galleries(self.extract, self.detector.head, self.nodes, sets, self.data.size, self.data.fit)
        headline = [f"{split}/{name}" for name in HEADLINE]
        return Evaluation({f"{split}/{name}": value for name, value in figures.items()}, headline, sections)
