"""A tagging checkpoint, ready for images with or without tags."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from pydantic import PositiveInt

from annotation.adding import MOST_ADDED, added_columns
from annotation.completion import Choice, Completion, Evidence
from annotation.evaluation.protocols import protocol_counts
from annotation.evaluation.tuning import CompletionSettings
from annotation.explanation import added_tags, draw_tags, explanations
from annotation.fitting import Fitted
from annotation.taggers.kernel_head import KernelSettings
from annotation.taggers.networks import WEIGHTS_PREFIX, make_tagger
from annotation.taggers.regions import Regions
from espalier.checkpoints.checkpoint import Checkpoint
from espalier.errors import UserError, some_of
from espalier.inference.exporter import Exporter
from espalier.inference.writers import Write, Writer
from espalier.io.console import say
from espalier.io.tables import writing_table
from espalier.loading.tag_tables import distinct_tags, plain_tag, read_tag_table
from espalier.predictions import Prediction, Tag
from espalier.predictor import InferenceContext, Predictor
from espalier.settings.validation import Fraction, Settings
from espalier.vision.image_index import ImageIndex
from espalier.vision.images import DecodedImage


class TaggingOptions(Settings):
    tags: Path | None
    count: PositiveInt | None
    threshold: Fraction | None
    balanced: bool
    explain: bool


class TagPredictor(Predictor):
    takes_tags = True

    def load(self, checkpoint: Checkpoint, context: InferenceContext) -> None:
        model = checkpoint.config["model"]
        self.fitted = Fitted.from_state_dict(checkpoint.result("completion"))
        plain_tags, spellings = checkpoint.spec["tags"], checkpoint.spec["spellings"]
        self.labels: list[str] = [spellings.get(tag, tag) for tag in plain_tags]
        self.settings, self.regions = CompletionSettings(**model["completion"]), Regions(**model["regions"])
        self.index = {tag: column for column, tag in enumerate(plain_tags)}
        tagger = make_tagger(
            context.build_backbone(), model["head"], KernelSettings(**model["kernel"]), checkpoint.spec
        )
        checkpoint.load_into(tagger, WEIGHTS_PREFIX)
        self.tagger = tagger.to(context.device).for_inference(context.dtype)
        self.tagger.head, self.size = self.fitted.head, tagger.side

    def configure(self, **options: Any) -> None:
        self.options = TaggingOptions(**options)
        self.labels = list(self.labels)  # a table of tags may change their spelling

    def exporters(self) -> dict[str, Callable[[], Exporter]]:
        return {"onnx": self.onnx_exporter}

    def onnx_exporter(self) -> Exporter:
        from annotation.onnx_graph import tagger_graph
        from espalier.inference.onnx_export import OnnxExporter

        return OnnxExporter(tagger_graph(self))

    def known_tags(self, paths: Sequence[Path]) -> dict[Path, list[str]]:
        if (table := self.options.tags) is None:
            return {}
        files = {str(path.absolute()): path for path in paths}
        index, known, strangers = ImageIndex(files), dict[Path, list[str]](), []
        tags_by_name = read_tag_table(table.expanduser(), index, self.index)
        self._spell_as(tag for tags in tags_by_name.values() for tag in tags)
        found = index.find_all(tags_by_name, table)
        for name, tags in tags_by_name.items():
            if file := found[name]:
                known.setdefault(files[file], []).extend(tags)
            else:
                strangers.append(name)
        if not known:
            raise UserError(f"{table} names none of the images of the source. It has {some_of(strangers)}.")
        if strangers:
            say(f"{table} also names images that are not in the source: {some_of(strangers)}.")
        if unknown := sorted({plain_tag(tag) for tags in known.values() for tag in tags} - self.index.keys()):
            say(f"These tags are kept, though the model does not know them: {some_of(unknown)}.")
        return known

    def _spell_as(self, typed_tags: Iterable[str]) -> None:
        """A photo manager would take another spelling for another tag. The commonest is applied last, and wins."""
        for spelling, _ in reversed(Counter(typed_tags).most_common()):
            if (column := self.index.get(plain_tag(spelling))) is not None:
                self.labels[column] = spelling

    @torch.inference_mode()
    def __call__(self, images: list[DecodedImage]) -> list[Prediction]:
        given = np.zeros((len(images), len(self.labels)), bool)
        for row, image in enumerate(images):
            given[row, [self.index[tag] for tag in map(plain_tag, image.tags) if tag in self.index]] = True
        embedded, entries = self.tagger.embed(self.tagger.features(images)), dict[int, Prediction]()
        for protocol, is_own in (("completion", given.any(1)), ("annotation", ~given.any(1))):
            if rows := np.flatnonzero(is_own).tolist():
                own = self._complete(protocol, [images[row] for row in rows], embedded[rows], given[rows])
                entries |= dict(zip(rows, own, strict=True))
        return [entries[row] for row in range(len(images))]

    @torch.inference_mode()
    def network_scores(self, images: list[DecodedImage]) -> np.ndarray:
        """(B, T) for images without tags, before the neighbours have their say."""
        embedded = self.tagger.embed(self.tagger.features(images))
        return self.tagger.scores(embedded, np.zeros((len(images), len(self.labels)), bool))

    def _complete(
        self, protocol: str, images: list[DecodedImage], embedded: torch.Tensor, given: np.ndarray
    ) -> list[Prediction]:
        options = self.options
        choice, count, threshold = self._rule(protocol)
        regions = self.tagger.region_tags(images, self.regions) if choice.first_tags == "regions" else None
        evidence = Evidence(embedded, self.tagger.scores(embedded, given), given, regions)
        completion = Completion(self.fitted.bank, evidence, choice.neighbours, self.settings.terms)
        added = added_tags(*added_columns(completion, choice, count, threshold), self.labels)
        entries: list[Prediction] = [
            {"tags": [*_as_given(image.tags), *own]} for image, own in zip(images, added, strict=True)
        ]
        if options.explain:
            for entry, why in zip(entries, explanations(completion, choice, self.labels, added), strict=True):
                entry["explanation"] = why
        return entries

    def _rule(self, protocol: str) -> tuple[Choice, int, float]:
        """The settings of completion, the most tags to add, and the threshold. Typed options come before all."""
        if self.options.balanced:
            choice = self.fitted.choices["annotation"]["full"]
            count, _ = protocol_counts(self.fitted.bank)
            threshold = 0.0
        else:
            choice = self.fitted.choices[protocol]["full"]._replace(cuts=())
            count = MOST_ADDED
            threshold = self.fitted.thresholds[protocol]
        if self.options.threshold is not None:
            threshold = self.options.threshold
        return choice, self.options.count or count, threshold

    def unreadable(self, tags: Sequence[str]) -> Prediction:
        return {"tags": _as_given(tags)}

    def draw(self, image: DecodedImage, prediction: Prediction) -> Image.Image:
        return draw_tags(image, prediction)

    def writers(self) -> list[Writer]:
        return [TagTableWriter()]


class TagTableWriter:
    output = "predictions.csv"

    @contextmanager
    def writing(self, folder: Path) -> Iterator[Write]:
        def write(prediction: Prediction) -> None:
            for tag in prediction["tags"]:
                append((prediction["image"], tag["tag"], tag["score"], "given" if tag["given"] else "added"))

        with writing_table(folder / self.output) as append:
            append(("image", "tag", "score", "origin"))
            yield write


def _as_given(tags: Sequence[str]) -> list[Tag]:
    return [{"tag": tag, "score": 1.0, "given": True} for tag in distinct_tags(tags)]
