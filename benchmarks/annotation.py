"""The lattice against the `concepts` package, and completion from features with a large bank."""

import tracemalloc
from functools import partial
from pathlib import Path

import concepts
import numpy as np
import torch

from annotation.completion import ARTICLE_TERMS, Choice, Completion, Evidence
from annotation.lattice import concept_lattice
from annotation.neighbours import Bank
from annotation.relatedness import relate
from annotation.taggers.features import tag_table
from benchmarks.measure import describe_machine, median_milliseconds, peak_bytes, print_ratios
from espalier.data.tag_sets import read_tag_set

CONTEXTS, QUERIES, FEATURES = 40, 2000, 1024
CHOICE = Choice(neighbours=50, first_tags=3, reading="chain", fusion=0.5, sharpness=4)


def main(root: Path, accelerator: str, folder: Path) -> None:
    print(describe_machine(torch.device("cpu")))
    records, rng = read_tag_set(root, "corel5k", None, None).train, np.random.default_rng(0)
    tags = tag_table(records, records.classes).toarray() > 0
    for count in (16, 51):
        # Corel5k is sorted by subject, so images that lie close in it overlap in tags as neighbours do.
        chosen = (tags[start + rng.choice(300, count, replace=False)] for start in rng.integers(0, 4200, CONTEXTS))
        contexts = [context[:, context.any(0)] for context in chosen]
        works = {"concepts": partial(_theirs, contexts), "ours": partial(_ours, contexts)}
        times = {name: 1000 * time / CONTEXTS for name, time in median_milliseconds(works, 5).items()}
        sizes = _theirs(contexts)
        title = f"A lattice of {count} images, {np.mean(sizes):.0f} concepts on average; ours with relatedness"
        print_ratios(title, times, "us", {"ours": 5})
        print(f"  The same numbers of concepts: {sizes == _ours(contexts)}")

    print(f"\nCompletion from features, {CHOICE.neighbours} neighbours. Target: 500 images a second at 100,000")
    for size in (10_000, 100_000):
        _complete(tags, size, rng)


def _theirs(contexts: list[np.ndarray]) -> list[int]:
    def names(kind: str, count: int) -> list[str]:
        return [f"{kind}{number}" for number in range(count)]

    return [
        len(concepts.Context(names("o", len(table)), names("a", table.shape[1]), table.tolist()).lattice)
        for table in contexts
    ]


def _ours(contexts: list[np.ndarray]) -> list[int]:
    lattices = list(map(concept_lattice, contexts))
    for lattice in lattices:
        relate(lattice, ARTICLE_TERMS)
    return [len(lattice.extents) for lattice in lattices]


def _complete(real_tags: np.ndarray, size: int, rng: np.random.Generator) -> None:
    """Made-up images: real sets of tags with one more at random, and features that follow the tags loosely."""
    tags = real_tags[rng.integers(len(real_tags), size=size + QUERIES)]
    tags[np.arange(len(tags)), rng.integers(tags.shape[1], size=len(tags))] = True
    features = torch.from_numpy(tags).float() @ torch.randn(tags.shape[1], FEATURES) + 1.5 * torch.randn(
        len(tags), FEATURES
    )
    bank = Bank.fit(features[QUERIES:], tags[QUERIES:])
    given = tags[:QUERIES] & (rng.random(tags[:QUERIES].shape) < 0.6)
    evidence = Evidence(features[:QUERIES], rng.dirichlet(np.ones(tags.shape[1]), QUERIES), given)

    def work() -> np.ndarray:
        completion = Completion(bank, evidence, CHOICE.neighbours)
        return completion.ranked(completion.scores(CHOICE), CHOICE, 5)

    speed = 1000 * QUERIES / median_milliseconds({"ours": work}, 3)["ours"]
    tracemalloc.start()
    working = peak_bytes(work, torch.device("cpu")) + tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    held = bank.points.nbytes + bank.identities.nbytes + 2 * bank.tags.indices.nbytes + bank.tags.indptr.nbytes
    print(
        f"  bank of {size:>7,} x {bank.points.shape[1]}: {speed:5,.0f} images a second; "
        f"the bank {held / 1e6:.0f} MB, working memory {working / 1e6:.0f} MB"
    )
