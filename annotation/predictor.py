"""A tagging checkpoint, ready for images with or without tags."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from PIL import Image
from pydantic import PositiveInt
from torch import Tensor

from annotation.adding import DEFAULT_COUNT, add_tags, given_tags, joined
from annotation.completion import Choice, Completion
from annotation.csv_writer import TagTableWriter
from annotation.drawing import draw_tags
from annotation.evaluation.protocols import ProtocolName, tags_per_image
from annotation.evidence import Sight
from annotation.explanation import Explainer, Explanation
from annotation.fitted import STAGE, FittedCompletion
from annotation.given_table import tags_in_table
from annotation.library import Photo, feature_batches
from annotation.named_tags import NamedTags
from annotation.reasons import doubts
from annotation.settings import TaggerSettings
from annotation.sidecars import SidecarWriter
from annotation.spec import TagSpec
from annotation.taggers.features import FeatureExtractor
from annotation.taggers.heads import read_head
from annotation.taggers.networks import WEIGHTS_PREFIX, SoftmaxTagger, make_tagger, with_siglip
from espalier.checkpoints.checkpoint import Checkpoint
from espalier.errors import some_of
from espalier.inference.exporter import Exporter
from espalier.inference.writers import Writer
from espalier.io.console import say
from espalier.loading.keywords import read_keywords, split_levels
from espalier.loading.tag_levels import flatten_levels, with_ancestors
from espalier.loading.tag_tables import plain_tag
from espalier.predictions import Prediction
from espalier.predictor import InferenceContext, Predictor
from espalier.settings.validation import AddedClasses, Fraction, Settings
from espalier.vision.images import DecodedImage


class TaggingOptions(Settings):
    """`configs/predictor/annotation.yaml` explains each."""

    keywords: bool
    tags: Path | None
    count: PositiveInt | None
    threshold: Fraction | None
    balanced: bool
    explain: bool
    add_tags: AddedClasses | None
    beside_photos: bool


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
        self.context = context
        self.tagger = tagger.to(context.device).for_inference(context.dtype)
        self.taggers = with_siglip(self.tagger, self.fitted.siglip)
        self.head = read_head(self.tagger, self.fitted.kernel_head)
        self.size = max(tagger.side for tagger in self.taggers)

    def configure(self, **options: Any) -> None:
        self.options = TaggingOptions(**options)
        self.labels = self._spell_labels(typed_tags=())
        self.named_tags = NamedTags.of(self.options.add_tags, self.spec, self.fitted, self.context)

    @torch.inference_mode()
    def __call__(self, images: list[DecodedImage]) -> list[Prediction]:
        return self._predict(self._features(images), [image.tags for image in images], images)

    def stream(self, paths: Sequence[Path], tags: Mapping[Path, list[str]]) -> Iterator[Prediction] | None:
        if not self.fitted.kernel_head:
            return None
        if not self.context.cache.is_writable():
            say(f"{self.context.cache.root} cannot be written, so no features are kept. Set cache.dir to keep them.")
            return None
        return self._from_cached_features(paths, tags)

    @torch.inference_mode()
    def _from_cached_features(self, paths: Sequence[Path], tags: Mapping[Path, list[str]]) -> Iterator[Prediction]:
        cache = self.context.cache
        extractor = FeatureExtractor(self.taggers, self.context.build_backbone.architecture(), cache)
        for photos, features in feature_batches(paths, extractor, cache):
            typed_tags = [tags.get(path, ()) for path, photo in photos if isinstance(photo, Photo)]
            predicted = iter([] if features is None else self._predict(features, typed_tags))
            for path, photo in photos:
                if isinstance(photo, Photo):
                    yield {"image": str(path), "width": photo.size[0], "height": photo.size[1], **next(predicted)}
                else:
                    yield {"image": str(path), "error": str(photo), **self.unreadable(tags.get(path, ()))}

    @torch.inference_mode()
    def network_scores(self, images: list[DecodedImage]) -> np.ndarray:
        """(B, T): the scores of the network alone, without neighbours or given tags."""
        return Sight.of(self.head, self.fitted, self._features(images)).scores.clamp(0, 1).numpy()

    def own_tags(self, paths: Sequence[Path]) -> dict[Path, list[str]]:
        if not (self.options.keywords and paths):
            return {}
        return read_keywords(paths, self.column_of_tag, self.spec.lineages, is_strict=False).tags

    def known_tags(self, paths: Sequence[Path]) -> dict[Path, list[str]]:
        """The photos' keywords, and the table of the option `tags`. Until the next `configure`, labels are spelt so."""
        tags_by_path = self.own_tags(paths)
        spellings = Counter(chain.from_iterable(tags_by_path.values()))
        if table := self.options.tags:
            from_table, typed_tags = tags_in_table(table, paths, self.column_of_tag)
            spellings.update(typed_tags)
            for path, tags in from_table.items():
                tags_by_path.setdefault(path, []).extend(tags)

        used_tags = set(chain.from_iterable(tags_by_path.values()))
        if unknown := sorted(set(map(plain_tag, used_tags)) - self.column_of_tag.keys()):
            say(f"These tags are kept, though the model does not know them: {some_of(unknown)}.")
        self.labels = self._spell_labels(spelling for spelling, _ in spellings.most_common())
        return tags_by_path

    def unreadable(self, tags: Sequence[str]) -> Prediction:
        return {"tags": given_tags(tags)}

    def draw(self, image: DecodedImage, prediction: Prediction) -> Image.Image:
        explanation = cast("Explanation | None", prediction.get("explanation"))
        return draw_tags(image, prediction["tags"], explanation, self.spec.root)

    def writers(self) -> list[Writer]:
        return [TagTableWriter()]

    def formats(self) -> dict[str, Callable[[Sequence[Path], str], Writer]]:
        return {"xmp": partial(SidecarWriter, lineages=self.spec.lineages, beside_photos=self.options.beside_photos)}

    def exporters(self) -> dict[str, Callable[[], Exporter]]:
        return {"onnx": self.onnx_exporter}

    def onnx_exporter(self) -> Exporter:
        from annotation.onnx_graph import tagger_graph
        from espalier.inference.onnx_export import OnnxExporter

        return OnnxExporter(tagger_graph(self))

    def _spell_labels(self, typed_tags: Iterable[str]) -> tuple[str, ...]:
        """Each tag as it comes first among `typed_tags`, or else as in training. Managers keep spellings apart."""
        typed_spellings: dict[str, str] = {}
        for spelling in typed_tags:
            typed_spellings.setdefault(plain_tag(spelling), spelling)
        return tuple(typed_spellings.get(tag, self.spec.spelling(tag)) for tag in self.spec.tags)

    def _features(self, images: list[DecodedImage]) -> Tensor:
        return torch.hstack([tagger.features(images) for tagger in self.taggers])

    def _predict(
        self, features: Tensor, typed_tags: Sequence[Sequence[str]], images: Sequence[DecodedImage] = ()
    ) -> list[Prediction]:
        """Only a softmax tagger needs the `images`, for their regions."""
        sight = Sight.of(self.head, self.fitted, features).as_if_untrained_on()
        own_tags = [given_tags(with_ancestors(self._without_levels(tags), self.spec.lineages)) for tags in typed_tags]
        given = np.zeros((len(features), len(self.labels)), bool)
        entries = {}
        for row, tags in enumerate(own_tags):
            for tag in tags:
                if (column := self.column_of_tag.get(plain_tag(tag["tag"]))) is not None:
                    given[row, column] = True
                    entries[row, column] = tag
        for place, doubt in doubts(given, sight.scores.numpy(), self.fitted, self.labels).items():
            entries[place]["doubt"] = doubt

        # Validation chose other settings for images that have tags than for images that have none.
        has_tags = given.any(1)
        is_of_protocol: dict[ProtocolName, np.ndarray] = {"completion": has_tags, "annotation": ~has_tags}
        predictions: dict[int, Prediction] = {}
        for protocol, is_of_it in is_of_protocol.items():
            if rows := np.flatnonzero(is_of_it).tolist():
                group = [images[row] for row in rows] if images else []
                completed = self._complete(group, sight.take(rows), given[rows], self._rule(protocol))
                predictions.update(zip(rows, completed, strict=True))

        named = self.named_tags(features, self.options.threshold) if self.named_tags else [[]] * len(features)
        for row, prediction in predictions.items():
            prediction["tags"] = joined(own_tags[row], prediction["tags"] + named[row], self.spec.lineages)
        return [predictions[row] for row in range(len(features))]

    def _without_levels(self, tags: Sequence[str]) -> Sequence[str]:
        """A Python call may give `Animals|Dog`. Files' tags have lost their levels already."""
        if not any("|" in tag and plain_tag(tag) not in self.column_of_tag for tag in tags):
            return tags
        keywords = [levels for tag in tags if (levels := split_levels(tag, "|"))]
        return flatten_levels({0: keywords}, self.column_of_tag, self.spec.lineages).tags[0]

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

    def _complete(self, images: list[DecodedImage], sight: Sight, given: np.ndarray, rule: _Rule) -> list[Prediction]:
        region_tags = None
        if rule.choice.first_tags == "regions" and isinstance(self.tagger, SoftmaxTagger):
            region_tags = self.tagger.region_tags(images, self.settings.regions)
        evidence = sight.evidence(given, region_tags)
        completion = Completion(self.fitted.bank, evidence, rule.choice.neighbours, self.settings.completion.terms)
        added = add_tags(completion, rule.choice, rule.count, rule.threshold)

        predictions: list[Prediction] = [{"tags": added.tags_of(row, self.labels)} for row in range(len(given))]
        if self.options.explain:
            explainer = Explainer(completion, rule.choice, added, self.labels, self.fitted.implications)
            for row, prediction in enumerate(predictions):
                prediction["explanation"] = dict(explainer.explain(row))
        return predictions
