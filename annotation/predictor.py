"""A tagging checkpoint, ready for images with or without tags."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from PIL import Image
from pydantic import PositiveInt
from torch import Tensor

from annotation.adding import DEFAULT_COUNT, add_tags, given_tags
from annotation.completion import Choice, Completion, Evidence
from annotation.csv_writer import TagTableWriter
from annotation.drawing import draw_tags
from annotation.evaluation.protocols import ProtocolName, tags_per_image
from annotation.explanation import Explainer, Explanation
from annotation.fitted import STAGE, FittedCompletion
from annotation.settings import TaggerSettings
from annotation.spec import TagSpec
from annotation.taggers.heads import read_head
from annotation.taggers.networks import WEIGHTS_PREFIX, SoftmaxTagger, make_tagger
from espalier.checkpoints.checkpoint import Checkpoint
from espalier.errors import UserError, some_of
from espalier.inference.exporter import Exporter
from espalier.inference.writers import Writer
from espalier.io.console import say
from espalier.loading.tag_tables import plain_tag, read_tag_table
from espalier.predictions import Prediction
from espalier.predictor import InferenceContext, Predictor
from espalier.settings.validation import Fraction, Settings
from espalier.vision.image_index import ImageIndex
from espalier.vision.images import DecodedImage


class TaggingOptions(Settings):
    """`configs/predictor/annotation.yaml` explains each."""

    tags: Path | None
    count: PositiveInt | None
    threshold: Fraction | None
    balanced: bool
    explain: bool


@dataclass(frozen=True)
class _Rule:
    """How tags are added to an image."""

    choice: Choice
    count: int
    threshold: float


class TagPredictor(Predictor):
    takes_tags = True
    options: TaggingOptions

    def load(self, checkpoint: Checkpoint, context: InferenceContext) -> None:
        self.settings = TaggerSettings.of_checkpoint(checkpoint.config)
        self.spec = TagSpec.from_state_dict(checkpoint.spec)
        self.fitted = FittedCompletion.from_state_dict(checkpoint.result(STAGE))
        self.column_of_tag = {tag: column for column, tag in enumerate(self.spec.tags)}

        tagger = make_tagger(context.build_backbone(), self.settings, self.spec)
        checkpoint.load_into(tagger, WEIGHTS_PREFIX)
        self.tagger = tagger.to(context.device).for_inference(context.dtype)
        self.head = read_head(self.tagger, self.fitted.kernel_head)
        self.size = self.tagger.side

    def configure(self, **options: Any) -> None:
        self.options = TaggingOptions(**options)
        self.labels = self._spell_labels(typed_tags=())

    @torch.inference_mode()
    def __call__(self, images: list[DecodedImage]) -> list[Prediction]:
        embeddings = self.head.embed(self.tagger.features(images))
        given = self._given_table(images)

        # Validation chose other settings for images that have tags than for images that have none.
        has_tags = given.any(1)
        rows_by_protocol: dict[ProtocolName, list[int]] = {
            "completion": np.flatnonzero(has_tags).tolist(),
            "annotation": np.flatnonzero(~has_tags).tolist(),
        }
        predictions: dict[int, Prediction] = {}
        for protocol, rows in rows_by_protocol.items():
            if rows:
                group = [images[row] for row in rows]
                completed = self._complete(group, embeddings[rows], given[rows], self._rule(protocol))
                predictions.update(zip(rows, completed, strict=True))
        return [predictions[row] for row in range(len(images))]

    @torch.inference_mode()
    def network_scores(self, images: list[DecodedImage]) -> np.ndarray:
        """(B, T): the scores of the network alone, without neighbours or given tags."""
        embeddings = self.head.embed(self.tagger.features(images))
        no_tags = np.zeros((len(images), len(self.labels)), bool)
        return self.head.scores(embeddings, no_tags)

    def known_tags(self, paths: Sequence[Path]) -> dict[Path, list[str]]:
        """Read the table that the option `tags` names. Until the next `configure`, labels are spelt as in the table."""
        table = self.options.tags
        if table is None:
            return {}
        path_of_file = {str(path.absolute()): path for path in paths}
        index = ImageIndex(path_of_file)
        tags_by_name = read_tag_table(table.expanduser(), index, self.column_of_tag)
        file_of_name = index.find_all(tags_by_name, table)

        tags_by_path: dict[Path, list[str]] = {}
        unmatched_names = []
        for name, tags in tags_by_name.items():
            if file := file_of_name[name]:
                tags_by_path.setdefault(path_of_file[file], []).extend(tags)
            else:
                unmatched_names.append(name)
        if not tags_by_path:
            raise UserError(f"{table} names none of the images of the source. It has {some_of(unmatched_names)}.")
        if unmatched_names:
            say(f"{table} also names images that are not in the source: {some_of(unmatched_names)}.")

        used_tags = {plain_tag(tag) for tag in chain.from_iterable(tags_by_path.values())}
        if unknown := sorted(used_tags - self.column_of_tag.keys()):
            say(f"These tags are kept, though the model does not know them: {some_of(unknown)}.")
        self.labels = self._spell_labels(chain.from_iterable(tags_by_name.values()))
        return tags_by_path

    def unreadable(self, tags: Sequence[str]) -> Prediction:
        return {"tags": given_tags(tags)}

    def draw(self, image: DecodedImage, prediction: Prediction) -> Image.Image:
        explanation = cast("Explanation | None", prediction.get("explanation"))
        return draw_tags(image, prediction["tags"], explanation)

    def writers(self) -> list[Writer]:
        return [TagTableWriter()]

    def exporters(self) -> dict[str, Callable[[], Exporter]]:
        return {"onnx": self.onnx_exporter}

    def onnx_exporter(self) -> Exporter:
        from annotation.onnx_graph import tagger_graph
        from espalier.inference.onnx_export import OnnxExporter

        return OnnxExporter(tagger_graph(self))

    def _spell_labels(self, typed_tags: Iterable[str]) -> tuple[str, ...]:
        """Each tag as it is most often typed, or else as in training. A photo manager would not merge spellings."""
        typed_spellings: dict[str, str] = {}
        for spelling, _ in Counter(typed_tags).most_common():
            typed_spellings.setdefault(plain_tag(spelling), spelling)
        return tuple(typed_spellings.get(tag, self.spec.spelling(tag)) for tag in self.spec.tags)

    def _given_table(self, images: list[DecodedImage]) -> np.ndarray:
        """(B, T) booleans: which of the model's tags the images already have."""
        given = np.zeros((len(images), len(self.labels)), bool)
        for row, image in enumerate(images):
            for tag in map(plain_tag, image.tags):
                if tag in self.column_of_tag:
                    given[row, self.column_of_tag[tag]] = True
        return given

    def _rule(self, protocol: ProtocolName) -> _Rule:
        if self.options.balanced:
            choice = self.fitted.choice("annotation")
            count = tags_per_image(self.fitted.bank)["annotation"]
            threshold = 0.0
        else:
            choice = self.fitted.choice(protocol).ranking_by_score()
            count = DEFAULT_COUNT
            threshold = self.fitted.thresholds[protocol]
        if self.options.count is not None:
            count = self.options.count
        if self.options.threshold is not None:
            threshold = self.options.threshold
        return _Rule(choice, count, threshold)

    def _complete(
        self, images: list[DecodedImage], embeddings: Tensor, given: np.ndarray, rule: _Rule
    ) -> list[Prediction]:
        region_tags = None
        if rule.choice.first_tags == "regions" and isinstance(self.tagger, SoftmaxTagger):
            region_tags = self.tagger.region_tags(images, self.settings.regions)
        evidence = Evidence(embeddings, self.head.scores(embeddings, given), given, region_tags)
        completion = Completion(self.fitted.bank, evidence, rule.choice.neighbours, self.settings.completion.terms)
        added = add_tags(completion, rule.choice, rule.count, rule.threshold)

        predictions: list[Prediction] = [
            {"tags": given_tags(image.tags) + added.tags_of(row, self.labels)} for row, image in enumerate(images)
        ]
        if self.options.explain:
            explainer = Explainer(completion, rule.choice, added, self.labels)
            for row, prediction in enumerate(predictions):
                prediction["explanation"] = dict(explainer.explain(row))
        return predictions
