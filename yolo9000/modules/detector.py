"""The LightningModule of YOLO9000."""

import statistics
from typing import Any

import torch
from torch import Tensor

from espalier.checkpoints.checkpoint import Checkpoint
from espalier.diagnosis.box_cases import BoxCases
from espalier.diagnosis.boxes import diagnose_boxes
from espalier.errors import UserError
from espalier.loading.batches import Targets, TrainBatch
from espalier.loading.data_sets import DetectionData, Split
from espalier.metrics.detection import DetectionEvaluator
from espalier.metrics.thresholds import Outcomes, best_threshold
from espalier.records import Candidates, Records
from espalier.report.sections import Evaluation, in_split
from espalier.training.schedules import MAX_WARMUP_SHARE, layer_rates
from yolo9000.evaluation.predictions import ImagePrediction
from yolo9000.evaluation.remedies import describe_training
from yolo9000.evaluation.scoring import LabelScores
from yolo9000.models.aligned_loss import aligned_loss
from yolo9000.models.anchor_free_head import AnchorFreeHead, AnchorFreeOutput
from yolo9000.models.anchor_heads import AnchorHead, AnchorOutput
from yolo9000.models.anchors import anchors_for
from yolo9000.models.head import HeadOutput
from yolo9000.models.loss import region_loss
from yolo9000.models.refiner_loss import refiner_loss
from yolo9000.modules.naming import NamingMethod
from yolo9000.specs import Design, DetectorSpec

VOTING_REACH = 12  # cells
LEAST_F1 = 0.05  # below it, the best threshold is a matter of chance, and none is stored


class Yolo9000(NamingMethod):
    """Makes, trains and scores the detector. Its base classes add the feature cache and the name-only classes."""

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
            names=self.survey_names(tree_spec),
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

    # Training and evaluation.

    def on_fit_start(self) -> None:
        if self.spec.design == "anchor_free" and self.device.type == "cuda" and _must_be_deterministic():
            raise UserError("On a GPU, PyTorch cannot train this head with trainer.deterministic=true. Leave it out.")
        super().on_fit_start()

    def configure_optimizers(self) -> Any:
        rate_factors = layer_rates(self.model.backbone, self.settings.backbone_rate, self.settings.layer_decay)
        return self.settings.optimizer.build(self.model, self.trainer, rate_factors)

    def training_step(self, batch: TrainBatch, batch_idx: int) -> Tensor:
        targets = self.with_nodes(batch.targets)
        output = self.model.from_features(self.features_of(batch))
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


def _must_be_deterministic() -> bool:
    return torch.are_deterministic_algorithms_enabled() and not torch.is_deterministic_algorithms_warn_only_enabled()
