"""The LightningModule of tag completion: fine-tuning unless the backbone is frozen, then the bank of neighbours."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from annotation.completion import Completion, Evidence
from annotation.evaluation.protocols import ANNOTATED, Trial, make_trials
from annotation.evaluation.scoring import score_annotation, score_completion, score_predict
from annotation.evaluation.tuning import CompletionSettings
from annotation.evaluation.visualisation import annotation_galleries, completion_gallery
from annotation.fitting import Fitted, fit_completion
from annotation.taggers.features import Sights, Viewer, tag_table
from annotation.taggers.kernel_head import KernelSettings
from annotation.taggers.networks import WEIGHTS_PREFIX, make_tagger, tagging_loss
from annotation.taggers.regions import Regions
from espalier.checkpoints.checkpoint import Checkpoint
from espalier.errors import UserError
from espalier.io.console import say
from espalier.loading.batches import TagBatch
from espalier.loading.cache_room import CachedArray
from espalier.loading.data_sets import Split, TagData
from espalier.method import Method
from espalier.metrics.tags import mean_average_precision
from espalier.records import Records
from espalier.report.sections import Evaluation
from espalier.settings.validation import Settings
from espalier.training.schedules import OptimizerSettings

HEADLINE = (
    *("f1", "precision", "recall"),
    *("predict_f1", "predict_precision", "predict_recall"),
    *("roc_auc", "completion_recall", "fusion"),
)


class AnnotationSettings(Settings):
    head: Literal["softmax", "kernel"]
    optimizer: OptimizerSettings
    kernel: KernelSettings
    regions: Regions
    completion: CompletionSettings


class Annotation(Method):
    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self.settings = AnnotationSettings(**settings)
        self.regions = self.settings.regions if "regions" in self.settings.completion.first_tags else None
        self.takes_steps = self.settings.head == "softmax"
        if self.regions and not self.takes_steps:
            raise UserError("The kernel head scores whole images. Take regions out of model.completion.first_tags.")

    def survey(self, datamodule: Any) -> dict[str, Any]:
        data: TagData = datamodule.data
        spellings = {tag: data.spellings[tag] for tag in data.tags if tag in data.spellings}
        return {"tags": list(data.tags), "spellings": spellings, "size": data.size}

    def assemble(self, datamodule: Any) -> None:
        self.data: TagData = datamodule.data
        self.tags: list[str] = self.spec["tags"]
        self.tagger = make_tagger(self.context.build_backbone(), self.settings.head, self.settings.kernel, self.spec)

    def load_weights(self, checkpoint: Checkpoint) -> None:
        checkpoint.load_into(self.tagger, WEIGHTS_PREFIX)

    def start_from(self, checkpoint: Checkpoint) -> None:
        if checkpoint.spec.get("tags") == self.tags and self.takes_steps and checkpoint.step:
            self.load_weights(checkpoint)
        else:
            checkpoint.load_into(self.tagger.backbone, f"{WEIGHTS_PREFIX}backbone.")

    def configure_optimizers(self) -> Any:
        self.train_tags = tag_table(self.data.splits.train, self.tags)
        return self.settings.optimizer.build(self.tagger, self.trainer)

    def training_step(self, batch: TagBatch, batch_idx: int) -> Tensor:
        tags = torch.from_numpy(self.train_tags[batch.rows].toarray()).to(self.device, non_blocking=True)
        logits = self.tagger(batch.images)
        return self.total_loss({"tags": tagging_loss(logits, tags)}, logits, tags)

    def prepare_inference(self) -> None:
        architecture = self.context.build_backbone.architecture()
        self.viewer = Viewer(self.tagger.for_inference(self.compute_dtype), architecture, self.cache)

    def cached_arrays(self) -> list[CachedArray]:
        return self.viewer.cached_arrays()

    def stages(self) -> dict[str, Callable[[], Any]]:
        settings, seed = self.settings, self.context.seed
        return {
            "completion": lambda: fit_completion(
                self.viewer, self.data.splits, self.tags, settings.completion, settings.kernel, self.regions, seed
            ).state_dict()
        }

    def cross_validated(self) -> Evaluation:
        return Evaluation(self.results["completion"]["figures"], ["val/f1", "val/completion_recall"], [])

    def infer(self, rows: list[int]) -> dict[int, Sights]:
        records, regions = (
            (self.data.splits.test, self.regions) if self.trainer.testing else (self.data.splits.val, None)
        )
        return {rows[0]: self.viewer([records.path(row) for row in rows], regions)}

    def evaluate(self, split: Split, predictions: dict[int, Sights]) -> Evaluation:
        sights, tagger = Sights.join(list(predictions.values())), self.viewer.tagger
        records, seed = getattr(self.data.splits, split), self.context.seed
        tags = [*self.tags, *sorted(set(records.label_classes()) - set(self.tags))]  # unknown ones count as misses
        truth = tag_table(records, tags).toarray() > 0
        if split == "val":
            score = mean_average_precision(tagger.scores(tagger.embed(sights.features), np.zeros_like(truth)), truth)
            return Evaluation({"val/map": score, "val/score": score}, ["val/map"], [])

        fitted, settings = Fitted.from_state_dict(self.results["completion"]), self.settings.completion
        tagger.head = fitted.head
        embedded = tagger.embed(sights.features)

        def complete(given: np.ndarray) -> Completion:
            evidence = Evidence(
                embedded, tagger.scores(embedded, given), given, sights.regions.numpy(), sights.identities
            )
            return Completion(fitted.bank, evidence, max(settings.neighbours), settings.terms)

        annotation, completion = make_trials(truth, len(self.tags), seed, complete)
        trials = {"annotation": annotation, "completion": completion}
        return self._report(trials, fitted, records, tags)

    def _report(self, trials: dict[str, Trial], fitted: Fitted, records: Records, tags: list[str]) -> Evaluation:
        annotation, completion, seed = trials["annotation"], trials["completion"], self.context.seed
        spelt = [self.spec["spellings"].get(tag, tag) for tag in tags]
        full = {protocol: own["full"] for protocol, own in fitted.choices.items()}
        thresholds = fitted.thresholds

        predicted, predict_table = score_predict(trials, full, thresholds)
        annotated, annotation_sections = score_annotation(annotation, fitted.choices["annotation"], spelt, seed)
        completed, completion_tables = score_completion(completion, fitted.choices["completion"], seed)
        *comparisons, by_tag = annotation_sections
        sections = [predict_table, *comparisons, *completion_tables, by_tag]
        if self.trainer.is_global_zero:
            sections += annotation_galleries(annotation, full["annotation"], thresholds["annotation"], records, spelt)
            sections.append(
                completion_gallery(completion, full["completion"], thresholds["completion"], records, spelt)
            )

        if annotation.count != ANNOTATED:
            say(f"With only {len(self.tags)} tags, f1 gives each image {annotation.count} of them, not {ANNOTATED}.")
        headline = [f"test/{name}" for name in HEADLINE]
        if len(self.tags) == 2:  # once one is given, any model adds the other
            headline.remove("test/completion_recall")
        tested = {f"test/{name}": value for name, value in (annotated | predicted | completed).items()}
        return Evaluation(tested | fitted.metrics, headline, sections)
