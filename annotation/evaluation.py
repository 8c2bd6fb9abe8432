"""The figures, tables and charts of both protocols, for the method and for what it is compared with."""

from collections.abc import Mapping, Sequence

import numpy as np

from annotation.completion import Choice
from annotation.protocols import ANNOTATED, COMPLETED, Trial
from annotation.selection import SYSTEMS
from espalier.metrics.tags import bootstrap_weights, harmonic_mean, per_picture, per_tag, roc_auc
from espalier.report.sections import Chart, Section, Table

TITLES = SYSTEMS | {"whole": "Network + lattice, whole-picture first tags", "regions": "Network + lattice, region tags"}
COMPARISONS = (("lattice", "neighbours"), ("lattice", "best_neighbours"), ("full", "network"), ("full", "no_lattice"))
CHARTED = ("network", "neighbours", "lattice", "full")
LONGEST_CURVE = 20  # tags a picture
Figures = dict[str, float]


def score_annotation(
    trial: Trial, choices: Mapping[str, Choice], tags: Sequence[str], seed: int
) -> tuple[Figures, list[Section]]:
    truth, weights = trial.truth, bootstrap_weights(len(trial.truth), seed)
    figures, draws, curves = {}, {}, {}
    for system, choice in choices.items():
        scores = trial.completion.scores(choice)
        ranked = trial.completion.ranked(scores, choice, LONGEST_CURVE)
        by_count = [per_tag(ranked[:, :count], truth) for count in range(1, ranked.shape[1] + 1)]
        curves[system] = (
            [float(one.recall.mean()) for one in by_count],
            [float(one.precision.mean()) for one in by_count],
        )
        by_tag, by_picture = per_tag(ranked[:, :ANNOTATED], truth), per_picture(ranked[:, :ANNOTATED], truth)
        likeliest = trial.completion.ranked(scores, choice._replace(cuts=()), ANNOTATED)
        draws[system] = per_tag(ranked[:, :ANNOTATED], truth, weights).f1()
        figures[system] = {
            "precision": by_tag.precision.mean(),
            "recall": by_tag.recall.mean(),
            "f1": by_tag.f1(),
            "tags_recalled": (by_tag.recall > 0).mean(),
            "picture_precision": by_picture.precision,
            "picture_recall": by_picture.recall,
            "picture_f1": harmonic_mean(by_picture.precision, by_picture.recall),
            "likeliest_f1": per_tag(likeliest, truth).f1(),
            "likeliest_picture_f1": harmonic_mean(*per_picture(likeliest, truth)[:2]),
            "roc_auc": roc_auc(np.pad(scores, ((0, 0), (0, len(tags) - scores.shape[1]))), truth),
        }
    by_tag, present = per_tag(trial.chosen(choices["full"], ANNOTATED), truth), np.flatnonzero(truth.any(0))
    rows: list[list] = [
        [tags[tag], int(truth[:, tag].sum()), float(precision), float(recall)]
        for tag, precision, recall in zip(present.tolist(), *by_tag, strict=True)
    ]
    flat, tables = _compare(f"Annotation at {ANNOTATED} tags", figures, "f1", draws, choices)
    return flat | {"fusion": choices["full"].fusion}, [
        Chart(f"Precision for 1 to {LONGEST_CURVE} tags a picture", "recall", {name: curves[name] for name in CHARTED}),
        *tables,
        Table(
            f"Tags: {(by_tag.recall > 0).sum()} of {len(rows)} have a hit (N+)",
            ["tag", "pictures", "precision", "recall"],
            rows,
        ),
    ]


def score_completion(trial: Trial, choices: Mapping[str, Choice], seed: int) -> tuple[Figures, list[Section]]:
    """Nothing, if no picture has two tags."""
    if not trial.truth.any():
        return {}, []
    weights = bootstrap_weights(len(trial.truth), seed)
    chosen = {system: trial.chosen(choice, COMPLETED) for system, choice in choices.items()}
    figures = {system: per_picture(tags, trial.truth)._asdict() for system, tags in chosen.items()}
    draws = {system: per_picture(tags, trial.truth, weights).recall for system, tags in chosen.items()}
    flat, tables = _compare(f"Completion at {COMPLETED} tags", figures, "recall", draws, choices)
    return {f"completion_{key}": value for key, value in (flat | {"fusion": choices["full"].fusion}).items()}, tables


def _compare(
    title: str,
    figures: Mapping[str, Mapping],
    main: str,
    draws: Mapping[str, np.ndarray],
    choices: Mapping[str, Choice],
) -> tuple[Figures, list[Section]]:
    """`draws` are the bootstrap's values of the figure `main`. All systems have the same weights, so they pair."""
    flat = {
        f"{name}_{system}".removesuffix("_full"): float(value)
        for system, own in figures.items()
        for name, value in own.items()
    }
    flat[f"{main}_low"], flat[f"{main}_high"] = np.quantile(draws["full"], [0.025, 0.975]).tolist()
    gains: list[list] = []
    for better, worse in COMPARISONS:
        gain = draws[better] - draws[worse]
        low, high = np.quantile(gain, [0.025, 0.975])
        seen = figures[better][main] - figures[worse][main]
        gains.append([TITLES[better], TITLES[worse], f"{seen:+.3f}", f"{low:+.3f} to {high:+.3f}"])
    names = [name.replace("_", " ") for name in figures["full"]]
    rows: list[list] = [[TITLES[system], *map(float, own.values())] for system, own in figures.items()]
    settings = [[TITLES[system], *map(str, choice[:-1])] for system, choice in choices.items()]
    return flat, [
        Table(title, ["system", *names], rows),
        Table(f"{title}: gains in {main}", ["system", "against", "gain", "95% interval"], gains),
        Table(f"{title}: what validation chose", ["system", *Choice._fields[:-1]], settings),
    ]
