"""What the report says about any tagger: how each tag does, with examples, and advice."""

from collections.abc import Iterator, Sequence

import numpy as np

from espalier.diagnosis.box_advice import CHECK_LABELS
from espalier.diagnosis.held_out import HeldOutTags
from espalier.diagnosis.pictures import thumbnail
from espalier.metrics.tags import NO_TAG, average_precisions, per_tag
from espalier.report.examples import NOTHING, Examples, Selection
from espalier.report.sections import Evaluation, Row, Table

KINDS = ("hit", "wrongly added", "missed")
HIT, WRONGLY_ADDED, MISSED = range(len(KINDS))
RARE_IMAGES = 20  # a tag is rare if training saw fewer
CLEAR_GAP = 0.1  # of recall
FEWEST_CASES = 3


def diagnose_tags(held_out: HeldOutTags, added: np.ndarray, training_counts: np.ndarray) -> Evaluation:
    """Explain a tagger's result.

    Args:
        held_out: The images, with their tags and scores.
        added: (images, k) The tags that `predict` adds by default. `NO_TAG` fills the unused places.
        training_counts: (tags,) How many training images have each tag.
    """
    targets = held_out.targets
    is_added = np.zeros_like(targets)
    rows, places = np.nonzero(added != NO_TAG)
    is_added[rows, added[rows, places]] = True

    rows, tags = np.nonzero(is_added | targets)
    kinds = np.select([~targets[rows, tags], ~is_added[rows, tags]], [WRONGLY_ADDED, MISSED], HIT)
    scores = held_out.scores[rows, tags]
    order = np.argsort(np.where(kinds == MISSED, scores, -scores), kind="stable")  # the clearest cases first
    examples = _examples(held_out, rows[order], tags[order], kinds[order])

    counts = np.bincount(kinds, minlength=len(KINDS)).tolist()
    outcomes = Table(
        "The tags that predict adds to images without any",
        ["outcome", "tags"],
        list(zip(KINDS, counts, strict=True)),
        note="Click an outcome to see its examples.",
        is_main=True,
        selections=[Selection(kinds=[kind]) for kind in range(len(KINDS))],
    )
    advice = list(_advise(held_out, is_added, training_counts))
    return Evaluation({}, [], [outcomes, _tag_table(held_out, added), examples], advice=advice)


def _tag_table(held_out: HeldOutTags, added: np.ndarray) -> Table:
    """A row for each tag that some image has. Those that are missed most often come first."""
    _, names, targets, scores = held_out
    counts = targets.sum(0)
    tags = np.flatnonzero(counts)
    precision, recall = per_tag(added, targets)
    columns = np.stack([precision, recall, average_precisions(scores, targets)], axis=1)
    order = np.argsort(-counts[tags] * (1 - recall), kind="stable").tolist()
    rows: list[Row] = [[names[tags[place]], int(counts[tags[place]]), *columns[place].tolist()] for place in order]
    return Table(
        "Each tag, as predict adds it",
        ["tag", "images", "precision", "recall", "AP"],
        rows,
        note="The tags that are missed most often come first. Click one to see its examples.",
        is_main=True,
        selections=[Selection(label=int(tags[place])) for place in order],
    )


def _examples(held_out: HeldOutTags, rows: np.ndarray, tags: np.ndarray, kinds: np.ndarray) -> Examples:
    records, names, targets, scores = held_out

    def describe(case: int) -> str:
        row, tag = rows[case], tags[case]
        true_tags = ", ".join(names[index] for index in np.flatnonzero(targets[row]).tolist())
        return f"{KINDS[kinds[case]]}: {names[tag]} {scores[row, tag]:.2f}\n{records.path(row).name} has {true_tags}"

    return Examples(
        names,
        kinds,
        true_classes=np.where(kinds == WRONGLY_ADDED, NOTHING, tags),
        predicted_classes=np.where(kinds == MISSED, NOTHING, tags),
        describe=describe,
        draw=lambda case: thumbnail(records.path(rows[case])),
        note="The number is the tag's score.",
    )


def _advise(held_out: HeldOutTags, is_added: np.ndarray, training_counts: np.ndarray) -> Iterator[str]:
    names: Sequence[str] = held_out.tags
    targets = held_out.targets
    counts = targets.sum(0)
    hits = (is_added & targets).sum(0)

    is_rare = training_counts < RARE_IMAGES
    if counts[is_rare].sum() >= FEWEST_CASES and counts[~is_rare].any():
        rare_recall, usual_recall = (hits[mask].sum() / counts[mask].sum() for mask in (is_rare, ~is_rare))
        if rare_recall < usual_recall - CLEAR_GAP:
            yield (
                f"Tags with under {RARE_IMAGES} training images are found in {rare_recall:.0%} of their images, and "
                f"the others in {usual_recall:.0%}. Try tagging more images with them, or balanced=true with predict."
            )

    false_counts = is_added.sum(0) - hits
    tag = int(false_counts.argmax())
    if false_counts[tag] >= FEWEST_CASES:
        yield (
            f"The tag that is most often added wrongly is {names[tag]}: in {false_counts[tag]:,} of the "
            f"{is_added[:, tag].sum():,} images that get it. They may deserve it. Try {CHECK_LABELS}."
        )

    precision, recall = hits.sum() / max(1, is_added.sum()), hits.sum() / counts.sum()
    if recall < precision - CLEAR_GAP:
        yield (
            f"{precision:.0%} of the added tags are right, but only {recall:.0%} of the true ones are found. "
            "To find more, try a lower threshold with predict."
        )
