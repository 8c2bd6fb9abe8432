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
from annotation.targets import tag_table
from benchmarks.measure import describe_machine, median_milliseconds, peak_bytes, print_ratios
from espalier.data.tag_sets import read_tag_set

CONTEXTS = 40
QUERIES = 2000
FEATURES = 1024
CHOICE = Choice(neighbours=50, first_tags=3, reading="chain", fusion=0.5, sharpness=4)


def main(root: Path, accelerator: str, folder: Path) -> None:
    print(describe_machine(torch.device("cpu")))
    rng = np.random.default_rng(0)
    records = read_tag_set(root, "corel5k", None, None).train
    tags = tag_table(records, records.classes).toarray() > 0
    for image_count in (16, 51):
        _time_lattices(tags, image_count, rng)

    print(f"\nCompletion from features, {CHOICE.neighbours} neighbours. Target: 500 images a second at 100,000")
    for bank_size in (10_000, 100_000):
        _time_completion(tags, bank_size, rng)


def _time_lattices(tags: np.ndarray, image_count: int, rng: np.random.Generator) -> None:
    # Corel5k is sorted by subject, so images that lie close in it overlap in tags as neighbours do.
    contexts = []
    for start in rng.integers(0, 4200, CONTEXTS):
        context = tags[start + rng.choice(300, image_count, replace=False)]
        contexts.append(context[:, context.any(0)])

    works = {"concepts": partial(_reference_sizes, contexts), "ours": partial(_our_sizes, contexts)}
    microseconds = {name: 1000 * time / CONTEXTS for name, time in median_milliseconds(works, 5).items()}
    sizes = _reference_sizes(contexts)
    title = f"A lattice of {image_count} images, {np.mean(sizes):.0f} concepts on average; ours with relatedness"
    print_ratios(title, microseconds, "us", {"ours": 5})
    print(f"  The same numbers of concepts: {sizes == _our_sizes(contexts)}")


def _reference_sizes(contexts: list[np.ndarray]) -> list[int]:
    """The number of concepts in each lattice, by the `concepts` package."""
    sizes = []
    for context in contexts:
        objects = [f"o{row}" for row in range(context.shape[0])]
        attributes = [f"a{column}" for column in range(context.shape[1])]
        sizes.append(len(concepts.Context(objects, attributes, context.tolist()).lattice))
    return sizes


def _our_sizes(contexts: list[np.ndarray]) -> list[int]:
    lattices = [concept_lattice(context) for context in contexts]
    for lattice in lattices:
        relate(lattice, ARTICLE_TERMS)
    return [len(lattice.extents) for lattice in lattices]


def _time_completion(real_tags: np.ndarray, bank_size: int, rng: np.random.Generator) -> None:
    """On made-up images: real sets of tags with one more at random, and features that follow the tags loosely."""
    image_count = bank_size + QUERIES
    tag_count = real_tags.shape[1]
    tags = real_tags[rng.integers(len(real_tags), size=image_count)]
    tags[np.arange(image_count), rng.integers(tag_count, size=image_count)] = True
    features = torch.from_numpy(tags).float() @ torch.randn(tag_count, FEATURES)
    features += 1.5 * torch.randn(image_count, FEATURES)

    bank = Bank.fit(features[QUERIES:], tags[QUERIES:])
    given = tags[:QUERIES] & (rng.random((QUERIES, tag_count)) < 0.6)
    evidence = Evidence(features[:QUERIES], rng.dirichlet(np.ones(tag_count), QUERIES), given)

    def work() -> np.ndarray:
        completion = Completion(bank, evidence, CHOICE.neighbours)
        return completion.ranked(completion.scores(CHOICE), CHOICE, 5)

    speed = 1000 * QUERIES / median_milliseconds({"ours": work}, 3)["ours"]
    tracemalloc.start()
    working_bytes = peak_bytes(work, torch.device("cpu")) + tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    bank_bytes = bank.points.nbytes + bank.identities.nbytes + 2 * bank.tags.indices.nbytes + bank.tags.indptr.nbytes
    print(
        f"  bank of {bank_size:>7,} x {bank.points.shape[1]}: {speed:5,.0f} images a second; "
        f"the bank {bank_bytes / 1e6:.0f} MB, working memory {working_bytes / 1e6:.0f} MB"
    )
