"""The stage after training: the bank of neighbours, any kernel head, and the choices that validation makes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from annotation.adding import choose_thresholds
from annotation.completion import Choice, Completion, Evidence
from annotation.evaluation.protocols import make_trials
from annotation.evaluation.tuning import CompletionSettings, choose_systems
from annotation.neighbours import Bank
from annotation.taggers.features import Sights, Viewer, tag_table
from annotation.taggers.kernel_head import KernelHead, KernelSettings, fit_kernel_head
from annotation.taggers.networks import KernelTagger
from annotation.taggers.regions import Regions
from espalier.errors import UserError
from espalier.io.console import say
from espalier.metrics.tags import random_parts
from espalier.records import Records, Splits
from espalier.stages import shared_map

MOST_VALIDATED = 5000
IMAGES_A_JOB = 64


@dataclass(frozen=True)
class Fitted:
    bank: Bank
    head: KernelHead | None
    choices: dict[str, dict[str, Choice]]  # by protocol, then by system
    thresholds: dict[str, float]  # by protocol: the score from which `predict` adds a tag
    metrics: dict[str, float]  # on validation

    def state_dict(self) -> dict[str, Any]:
        choices = {name: {key: one._asdict() for key, one in own.items()} for name, own in self.choices.items()}
        head = self.head and self.head.state_dict()
        return {
            "bank": self.bank.state_dict(),
            "head": head,
            "choices": choices,
            "thresholds": self.thresholds,
            "figures": self.metrics,
        }

    @classmethod
    def from_state_dict(cls, plain: dict[str, Any]) -> Fitted:
        choices = {name: {key: Choice(**one) for key, one in own.items()} for name, own in plain["choices"].items()}
        head = plain["head"] and KernelHead(**plain["head"])
        return cls(Bank.from_state_dict(plain["bank"]), head, choices, plain["thresholds"], plain["figures"])


def fit_completion(
    viewer: Viewer,
    splits: Splits,
    tags: Sequence[str],
    settings: CompletionSettings,
    kernel: KernelSettings,
    regions: Regions | None,
    seed: int,
) -> Fitted:
    """The bank holds the training and the validation images. One that is validated is never its own neighbour."""
    tagger, learnt = viewer.tagger, (splits.train, splits.val)
    train, val = _look(viewer, splits.train, "training"), _look(viewer, splits.val, "validation", regions)
    identities = torch.cat([train.identities, val.identities])
    # Copies of an image become one, with the tags of all.
    _, first, merged = np.unique(identities, return_index=True, return_inverse=True)
    if len(first) < 2:
        raise UserError(f"All training images of {splits.train.root} are copies of one.")
    merging = sparse.csr_array((np.ones(len(merged), np.float32), (merged, np.arange(len(merged)))))
    table = (merging @ sparse.vstack([tag_table(records, tags) for records in learnt])).minimum(1)
    features, files = torch.cat([train.features, val.features])[first], [one.file for part in learnt for one in part]

    head, rows, in_regions = None, merged[len(splits.train) :], val.regions.numpy()
    network: Callable[[Tensor, np.ndarray], np.ndarray] = tagger.scores
    if isinstance(tagger, KernelTagger):
        say("Fitting the kernel head. Training and validation images are pooled, and each is left out in turn.")
        rows = np.random.default_rng(seed).permutation(len(first))[:MOST_VALIDATED]
        head, left_out = fit_kernel_head(features, tagger.emphasis(), table, torch.from_numpy(rows), kernel)
        tagger.head, errors = head, torch.from_numpy(table[rows].toarray()) - left_out
        network = lambda _, given: tagger.head.conditioned(left_out, torch.from_numpy(given), errors).numpy()  # noqa: E731

    embedded, identities = tagger.embed(features), identities[first]
    bank = Bank.fit(embedded, table, settings.variance, identities, [files[row] for row in first])

    def complete(given: np.ndarray) -> Completion:
        evidence = Evidence(embedded[rows], network(embedded[rows], given), given, in_regions, identities[rows])
        return Completion(bank, evidence, max(settings.neighbours), settings.terms)

    say(f"Choosing the settings of completion on {len(rows):,} images.")
    annotation, completion = make_trials(table[rows].toarray() > 0, len(tags), seed, complete)
    parts = random_parts(len(rows), len(splits.test), seed)
    qualities: dict[str, Callable[[Choice], float]] = {
        "annotation": lambda choice: annotation.f1(choice, parts),
        "completion": completion.recall,
    }
    # Recall for each image is best served by the likeliest tags.
    options: dict[str, dict[str, list[Any]]] = {
        "annotation": settings.options(),
        "completion": settings.options() | {"quota": [0.0], "bonus": [0]},
    }
    choices = {name: choose_systems(options[name], quality) for name, quality in qualities.items()}
    metrics = {
        f"val/{figure}_{system}".removesuffix("_full"): qualities[name](choice)
        for name, figure in (("annotation", "f1"), ("completion", "completion_recall"))
        for system, choice in choices[name].items()
    }
    choices["annotation"] = {system: annotation.with_cuts(choice) for system, choice in choices["annotation"].items()}
    trials = {"annotation": annotation, "completion": completion}
    thresholds = choose_thresholds(trials, {protocol: own["full"] for protocol, own in choices.items()})
    return Fitted(bank, head, choices, thresholds, metrics | {"val/score": metrics["val/f1"]})


def _look(viewer: Viewer, records: Records, what: str, regions: Regions | None = None) -> Sights:
    def look(start: int) -> Sequence[Tensor]:
        paths: list[Path] = [records.path(row) for row in range(len(records))[start : start + IMAGES_A_JOB]]
        return tuple(viewer(paths, regions))

    return Sights.join(
        shared_map(look, range(0, len(records), IMAGES_A_JOB), f"Features of the {what} images", key=f"{what}_features")
    )
