"""The LightningModule of tag completion: fine-tuning unless the backbone is frozen, then the bank of neighbours."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from annotation.completion import Completion, Evidence
from annotation.evaluation import score_annotation, score_completion
from annotation.fitting import Fitted, fit_completion
from annotation.gallery import annotation_galleries, completion_gallery
from annotation.kernel_head import KernelSettings
from annotation.protocols import make_trials
from annotation.regions import Regions
from annotation.selection import CompletionSettings
from annotation.sights import Sights, Viewer, tag_table
from annotation.taggers import WEIGHTS_PREFIX, make_tagger, tagging_loss
from espalier.batches import TagBatch
from espalier.cache_room import CachedArray
from espalier.checkpoints import Checkpoint
from espalier.data_sets import Split, TagData
from espalier.errors import UserError
from espalier.method import Method
from espalier.metrics.tags import mean_average_precision
from espalier.report.sections import Evaluation
from espalier.settings import Settings
from espalier.training.schedules import OptimizerSettings

HEADLINE = ("f1", "precision", "recall", "roc_auc", "completion_recall", "fusion")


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
            raise UserError("The kernel head scores whole pictures. Take regions out of model.completion.first_tags.")

    def survey(self, datamodule: Any) -> dict[str, Any]:
        return {"tags": list(datamodule.data.tags), "size": datamodule.data.size}

    def assemble(self, datamodule: Any) -> None:
        self.data: TagData = datamodule.data
        self.tags: list[str] = self.blueprint["tags"]
        self.tagger = make_tagger(self.run_config["model"], self.run_config["backbone"], self.blueprint)

    def load_pretrained(self) -> None:
        self.tagger.backbone.load_pretrained(self.cache)

    def load_weights(self, checkpoint: Checkpoint) -> None:
        checkpoint.load_into(self.tagger, WEIGHTS_PREFIX)

    def start_from(self, checkpoint: Checkpoint) -> None:
        if checkpoint.blueprint.get("tags") == self.tags and self.takes_steps and checkpoint.step:
            self.load_weights(checkpoint)
        else:
            checkpoint.load_into(self.tagger.backbone, f"{WEIGHTS_PREFIX}backbone.")

    def configure_optimizers(self) -> Any:
        self.train_tags = tag_table(self.data.splits.train, self.tags)
        return self.settings.optimizer.build(self.tagger, self.trainer)

    def training_step(self, batch: TagBatch, batch_idx: int) -> Tensor:
        tags = torch.from_numpy(self.train_tags[batch.rows].toarray()).to(self.device, non_blocking=True)
        return self.total_loss({"tags": tagging_loss(self.tagger(batch.images), tags)})

    def prepare_inference(self) -> None:
        self.viewer = Viewer(self.tagger.for_inference(self.compute_dtype), self.cache)

    def cached_arrays(self) -> list[CachedArray]:
        return self.viewer.cached_arrays()

    def stages(self) -> dict[str, Callable[[], Any]]:
        settings, seed = self.settings, self.run_config["seed"]
        return {
            "completion": lambda: fit_completion(
                self.viewer, self.data.splits, self.tags, settings.completion, settings.kernel, self.regions, seed
            ).as_plain()
        }

    def infer(self, rows: list[int]) -> dict[int, Sights]:
        records, regions = (
            (self.data.splits.test, self.regions) if self.trainer.testing else (self.data.splits.val, None)
        )
        return {rows[0]: self.viewer([records.path(row) for row in rows], regions)}

    def evaluate(self, split: Split, predictions: dict[int, Sights]) -> Evaluation:
        sights, tagger = Sights.join(list(predictions.values())), self.viewer.tagger
        records, seed = getattr(self.data.splits, split), self.run_config["seed"]
        tags = [*self.tags, *sorted(set(records.label_classes()) - set(self.tags))]  # unknown ones count as misses
        truth = tag_table(records, tags).toarray() > 0
        if split == "val":
            score = mean_average_precision(tagger.scores(tagger.embed(sights.features), np.zeros_like(truth)), truth)
            return Evaluation({"val/map": score, "val/score": score}, ["val/map"], [])

        fitted, settings = Fitted.from_plain(self.results["completion"]), self.settings.completion
        tagger.head = fitted.head
        embedded, choices = tagger.embed(sights.features), fitted.choices

        def complete(given: np.ndarray) -> Completion:
            evidence = Evidence(
                embedded, tagger.scores(embedded, given), given, sights.regions.numpy(), sights.identities
            )
            return Completion(fitted.bank, evidence, max(settings.neighbours), settings.terms)

        annotation, completion = make_trials(truth, len(self.tags), seed, complete)
        figures, sections = score_annotation(annotation, choices["annotation"], tags, seed)
        completed, tables = score_completion(completion, choices["completion"], seed)
        sections[-1:-1] = tables
        if self.trainer.is_global_zero:
            sections += annotation_galleries(annotation, choices["annotation"]["full"], records, tags)
            sections.append(completion_gallery(completion, choices["completion"]["full"], records, tags))
        tested = {f"test/{name}": value for name, value in (figures | completed).items()}
        return Evaluation(tested | fitted.figures, [f"test/{name}" for name in HEADLINE], sections)
