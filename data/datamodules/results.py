"""The datamodule of `experiment=rescore`: a detector's results with their ground truth. Images are optional."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from espalier.errors import UserError
from espalier.io.console import say
from espalier.loading.data_sets import BoxData, Split
from espalier.loading.splitting import Source, Splitter
from espalier.records import Candidates, Records, Splits
from espalier.training.datamodule import BoxDataModule

from ..ground_truth import GroundTruth, read_ground_truth
from ..plug_ins import CustomReaderSettings
from ..sample.files import RESULTS_FOLDER, sample_root
from ..scored_results import read_matched
from ..splits import DrawMethod, hold_out

MOST_DETECTORS = 32


class ResultsSettings(CustomReaderSettings):
    root: str | None
    detections: str | Annotated[list[str], Field(min_length=1, max_length=MOST_DETECTORS)] | None
    year: int | None
    draw: DrawMethod


class ResultsDataModule(BoxDataModule):
    base_batch_size = batch_size = 256
    workers = 0

    def __init__(self, seed: int, splitter: Splitter, **config: Any) -> None:
        super().__init__(splitter)
        settings = ResultsSettings(**config)
        if (settings.root is None) != (settings.detections is None):
            raise UserError("Name both the ground truth and the results: data.root=FOLDER data.detections=PATH")
        root = Path(settings.root) if settings.root else sample_root(splitter.cache)
        named = settings.detections or [str(root / RESULTS_FOLDER)]
        paths = [Path(path) for path in ([named] if isinstance(named, str) else named)]

        if custom_reader := settings.build_reader():
            truth = GroundTruth.from_box_set(custom_reader(root, settings.year))
        else:
            truth = read_ground_truth(root, settings.year, paths[0])
        matched = [read_matched(path, truth) for path in paths]
        truth, _ = matched[0]
        for path, (own_truth, _) in zip(paths, matched, strict=True):
            if list(map(id, own_truth.parts)) != list(map(id, truth.parts)):
                raise UserError(f"{path} and {paths[0]} cover different splits, so they cannot be fused.")

        splits = splitter({"boxes": _source(truth.parts, seed, settings.draw)})["boxes"]
        scored: dict[Split, Records] = {"val": splits.val, "test": splits.test}
        given = {}
        for split, records in scored.items():
            given[split] = [own_truth.detections_in(records, results) for own_truth, results in matched]
            for path, candidates in zip(paths, given[split], strict=True):
                if not records.box_classes() or not len(candidates.scores):
                    raise UserError(f"The {split} split has no boxes or no detections. {path} must cover more images.")
        splits = splits._replace(train=splits.train.take([]))
        self.data = BoxData(
            splits, tuple(truth.classes), truth.protocol, truth.category_ids, given, truth.ids_are_names
        )

    def image_sets(self) -> dict[str, Splits]:
        return {}

    def describe(self) -> str:
        return f"To fit: {_describe(self.data.given['val'])}\nTo test: {_describe(self.data.given['test'])}"


def _describe(results: list[Candidates]) -> str:
    counts = np.sum([np.diff(candidates.starts) for candidates in results], axis=0)
    sentence = f"{counts.sum():,} detections in {len(counts):,} images."
    if empty_count := int((counts == 0).sum()):
        sentence += f" Images without a detection: {empty_count:,}."
    return sentence


def _source(parts: list[Records], seed: int, draw: DrawMethod) -> Source:
    """A rescorer is fitted on the validation split, and has no training split."""
    *earlier_parts, last_part = parts
    no_images = last_part.take([])
    if earlier_parts:
        splits = Splits(no_images, Records.join(earlier_parts), last_part)
        return Source(*splits, draw=lambda: splits, has_images=False)

    def halve() -> Splits:
        say("The results cover one split. A seeded half of it fits the rescorers, and the other half is the test.")
        return Splits(no_images, *hold_out(last_part, len(last_part) // 2, seed, draw))

    return Source(last_part, None, None, halve, has_images=False)
