"""The LightningModule of tag completion: fine-tuning unless the backbone is frozen, then the stage `completion`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from torch import Tensor

from annotation.completion import Completion
from annotation.evaluation.protocols import ProtocolName, Trial, make_trials
from annotation.evaluation.report import evaluate_trials, held_out_tags
from annotation.evidence import Sight
from annotation.fitted import STAGE, FittedCompletion
from annotation.fitting import fit_completion
from annotation.settings import TaggerSettings
from annotation.spec import TagSpec
from annotation.taggers.features import FeatureExtractor, ImageFeatures
from annotation.taggers.heads import read_head
from annotation.taggers.networks import WEIGHTS_PREFIX, make_tagger, tagging_loss, with_siglip
from annotation.targets import tag_table, unknown_tags
from espalier.backbones.siglip import INSTALL_HINT, Siglip, has_transformers
from espalier.checkpoints.checkpoint import Checkpoint
from espalier.diagnosis.held_out import HeldOut
from espalier.errors import UserError
from espalier.io.console import say
from espalier.loading.batches import TagBatch
from espalier.loading.cache_room import CachedArray
from espalier.loading.data_sets import Split, TagData
from espalier.method import Method
from espalier.metrics.tags import mean_average_precision
from espalier.records import Records
from espalier.report.sections import Evaluation
from espalier.training.schedules import OptimizerSettings


class AnnotationSettings(TaggerSettings):
    optimizer: OptimizerSettings


class Annotation(Method):
    spec_type = TagSpec
    spec: TagSpec

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self.settings = AnnotationSettings(**settings)
        self.takes_steps = self.settings.head == "softmax"
        if self.settings.head == "kernel" and self.settings.regions_if_used:
            raise UserError("The kernel head scores whole images. Take regions out of model.completion.first_tags.")
        if self.settings.head == "softmax" and self.settings.text_model:
            raise UserError("Only the kernel head takes SigLIP's features. Set model.text_model=null.")

    # Making the network.

    def survey(self, datamodule: Any) -> TagSpec:
        data: TagData = datamodule.data
        spellings = {tag: data.spellings[tag] for tag in data.tags if tag in data.spellings}
        if self.settings.text_model and not self._usable_text_model:
            say(f"SigLIP would make the tags more accurate, and allow add_tags. It needs an extra: {INSTALL_HINT}")
        return TagSpec(
            tags=list(data.tags),
            spellings=spellings,
            size=data.size,
            lineages={tag: tuple(data.lineages[tag]) for tag in data.tags if tag in data.lineages},
            text_model=self._usable_text_model,
            root=str(data.splits.train.root),
        )

    @property
    def _usable_text_model(self) -> str | None:
        return self.settings.text_model if has_transformers() else None

    def fetch(self) -> None:
        super().fetch()
        if text_model := self._usable_text_model:
            Siglip(text_model, self.cache).fetch()

    def assemble(self, datamodule: Any) -> None:
        self.data: TagData = datamodule.data
        self.tagger = make_tagger(self.context.build_backbone(), self.settings, self.spec)

    def load_weights(self, checkpoint: Checkpoint) -> None:
        checkpoint.load_into(self.tagger, WEIGHTS_PREFIX)

    def start_from(self, checkpoint: Checkpoint) -> None:
        """Take the classifier too if it was trained on the same tags, and else only the backbone."""
        has_same_tags = checkpoint.spec.get("tags") == self.spec.tags  # it may be another method's spec
        has_classifier = checkpoint.step > 0
        if self.takes_steps and has_same_tags and has_classifier:
            self.load_weights(checkpoint)
        else:
            checkpoint.load_into(self.tagger.backbone, f"{WEIGHTS_PREFIX}backbone.")

    # Fine-tuning, for the softmax head.

    def configure_optimizers(self) -> OptimizerLRScheduler:
        return self.settings.optimizer.build(self.tagger, self.trainer)

    def on_fit_start(self) -> None:
        self.train_targets = tag_table(self.data.splits.train, self.spec.tags)
        super().on_fit_start()

    def training_step(self, batch: TagBatch, batch_idx: int) -> Tensor:
        """A custom loss gets the logits (B, T) as outputs, and a float32 table (B, T) of 0 and 1 as targets."""
        targets = torch.from_numpy(self.train_targets[batch.rows].toarray()).to(self.device, non_blocking=True)
        logits = self.tagger(batch.images)
        return self.total_loss({"tags": tagging_loss(logits, targets)}, logits, targets)

    # The stage that follows.

    def prepare_inference(self) -> None:
        siglip_weights = None
        if siglip := self._siglip():
            siglip_weights = self._fitted().siglip if STAGE in self.results else siglip.image_weights()
        taggers = with_siglip(self.tagger.for_inference(self.compute_dtype), siglip_weights)
        self.extractor = FeatureExtractor(taggers, self.context.build_backbone.architecture(), self.cache)

    def _siglip(self) -> Siglip | None:
        return Siglip(self.spec.text_model, self.cache, self.device) if self.spec.text_model else None

    def cached_arrays(self) -> list[CachedArray]:
        return self.extractor.cached_arrays()

    def stages(self) -> dict[str, Callable[[], dict[str, Any]]]:
        return {STAGE: self._fit_completion}

    def _fit_completion(self) -> dict[str, Any]:
        fitted = fit_completion(
            self.extractor, self.data.splits, self.spec, self.settings, self._siglip(), self.context.seed
        )
        return fitted.state_dict()

    def _fitted(self) -> FittedCompletion:
        return FittedCompletion.from_state_dict(self.results[STAGE])

    # Evaluation.

    def infer(self, rows: list[int]) -> dict[int, ImageFeatures]:
        """The features of a batch of consecutive images, under the row of the first."""
        if self.trainer.testing:
            paths = [self.data.splits.test.path(row) for row in rows]
            return {rows[0]: self.extractor(paths, self.settings.regions_if_used)}
        paths = [self.data.splits.val.path(row) for row in rows]
        return {rows[0]: self.extractor(paths)}

    def evaluate(self, split: Split, predictions: dict[int, ImageFeatures]) -> Evaluation:
        images = ImageFeatures.join(list(predictions.values()))
        if split == "val":
            return self._validate(images, self.data.splits.val)
        trials, labels = self._test_trials(images)
        test = self.data.splits.test
        with_galleries = self.trainer.is_global_zero
        return evaluate_trials(trials, self._fitted(), self.spec, test, labels, self.context.seed, with_galleries)

    def held_out_predictions(self, predictions: dict[int, ImageFeatures]) -> list[HeldOut]:
        trials, labels = self._test_trials(ImageFeatures.join(list(predictions.values())))
        return [held_out_tags(trials["annotation"], self._fitted(), self.data.splits.test, labels)]

    def cross_validated(self) -> Evaluation:
        return Evaluation(self._fitted().validation_metrics, ["val/f1", "val/completion_recall"], [])

    def _validate(self, images: ImageFeatures, records: Records) -> Evaluation:
        """During fine-tuning there is no bank yet, so the network is scored alone."""
        _, targets = self._targets(records)
        head = read_head(self.extractor.tagger, kernel_head=None)
        scores = head.unconditioned(images.features, head.embed(images.features)).numpy()
        score = mean_average_precision(scores, targets)
        return Evaluation({"val/map": score, "val/score": score}, ["val/map"], [])

    def _test_trials(self, images: ImageFeatures) -> tuple[dict[ProtocolName, Trial], list[str]]:
        """The test images under each protocol, and the name of each column of their targets."""
        fitted = self._fitted()
        head = read_head(self.extractor.tagger, fitted.kernel_head)
        sight = Sight.of(head, fitted, images.features, images.identities)
        settings = self.settings.completion

        def complete(given: np.ndarray) -> Completion:
            evidence = sight.evidence(given, images.region_tags.numpy())
            return Completion(fitted.bank, evidence, max(settings.neighbours), settings.terms)

        tags, targets = self._targets(self.data.splits.test)
        trials = make_trials(targets, len(self.spec.tags), self.context.seed, complete)
        return trials, [self.spec.spelling(tag) for tag in tags]

    def _targets(self, records: Records) -> tuple[list[str], np.ndarray]:
        """Tags, and which image has which. Those that the model does not know come last, and count as misses."""
        tags = self.spec.tags + unknown_tags(records, self.spec.tags)
        return tags, tag_table(records, tags).toarray() > 0
