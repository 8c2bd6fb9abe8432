"""The figures, tables and charts of both protocols, for the method and for what it is compared with."""

from collections.abc import Mapping, Sequence

import numpy as np

from annotation.adding import added_by_default
from annotation.completion import Choice
from annotation.evaluation.protocols import Trial
from annotation.evaluation.tuning import SYSTEMS
from espalier.metrics.tags import NO_TAG, bootstrap_weights, harmonic_mean, overall, per_image, per_tag, roc_auc
from espalier.report.sections import Chart, Section, Table

TITLES = SYSTEMS | {"whole": "Network + lattice, whole-image first tags", "regions": "Network + lattice, region tags"}
COMPARISONS = (("lattice", "neighbours"), ("lattice", "best_neighbours"), ("full", "network"), ("full", "no_lattice"))
CHARTED = ("network", "neighbours", "lattice", "full")
LONGEST_CURVE = 20  # tags an image
FEWEST_FOR_INTERVALS = 30  # images. With fewer, the bootstrap's intervals are far too narrow
Figures = dict[str, float]


def score_annotation(
    trial: Trial, choices: Mapping[str, Choice], tags: Sequence[str], seed: int
) -> tuple[Figures, list[Section]]:
    truth, weights = trial.truth, bootstrap_weights(len(trial.truth), seed)
    metrics, draws, curves = {}, {}, {}
    for system, choice in choices.items():
        scores = trial.completion.scores(choice)
        ranked = trial.completion.ranked(scores, choice, LONGEST_CURVE)
        by_count = [per_tag(ranked[:, :count], truth) for count in range(1, ranked.shape[1] + 1)]
        curves[system] = (
            [float(one.recall.mean()) for one in by_count],
            [float(one.precision.mean()) for one in by_count],
        )
        by_tag, by_image = per_tag(ranked[:, : trial.count], truth), per_image(ranked[:, : trial.count], truth)
        likeliest = trial.completion.ranked(scores, choice._replace(cuts=()), trial.count)
        draws[system] = per_tag(ranked[:, : trial.count], truth, weights).f1()
        metrics[system] = {
            "precision": by_tag.precision.mean(),
            "recall": by_tag.recall.mean(),
            "f1": by_tag.f1(),
            "tags_recalled": (by_tag.recall > 0).mean(),
            "picture_precision": by_image.precision,
            "picture_recall": by_image.recall,
            "picture_f1": harmonic_mean(by_image.precision, by_image.recall),
            "likeliest_f1": per_tag(likeliest, truth).f1(),
            "likeliest_picture_f1": harmonic_mean(*per_image(likeliest, truth)[:2]),
            "roc_auc": roc_auc(np.pad(scores, ((0, 0), (0, len(tags) - scores.shape[1]))), truth),
        }
    by_tag, present = per_tag(trial.chosen(choices["full"]), truth), np.flatnonzero(truth.any(0))
    rows: list[list] = [
        [tags[tag], int(truth[:, tag].sum()), float(precision), float(recall)]
        for tag, precision, recall in zip(present.tolist(), *by_tag, strict=True)
    ]
    flat, tables = _compare("Annotation", trial, metrics, "f1", draws, choices)
    return flat | {"fusion": choices["full"].fusion}, [
        Chart(f"Precision for 1 to {LONGEST_CURVE} tags an image", "recall", {name: curves[name] for name in CHARTED}),
        *tables,
        Table(
            f"Tags: {(by_tag.recall > 0).sum()} of {len(rows)} have a hit (N+)",
            ["tag", "images", "precision", "recall"],
            rows,
        ),
    ]


def score_completion(trial: Trial, choices: Mapping[str, Choice], seed: int) -> tuple[Figures, list[Section]]:
    """Nothing, if no image has two tags."""
    if not trial.truth.any():
        return {}, []
    weights = bootstrap_weights(len(trial.truth), seed)
    chosen = {system: trial.chosen(choice) for system, choice in choices.items()}
    metrics = {system: per_image(tags, trial.truth)._asdict() for system, tags in chosen.items()}
    draws = {system: per_image(tags, trial.truth, weights).recall for system, tags in chosen.items()}
    flat, tables = _compare("Completion", trial, metrics, "recall", draws, choices)
    return {f"completion_{key}": value for key, value in (flat | {"fusion": choices["full"].fusion}).items()}, tables


def score_predict(
    trials: Mapping[str, Trial], choices: Mapping[str, Choice], thresholds: Mapping[str, float]
) -> tuple[Figures, Table]:
    """What `predict` adds by default, to images without tags and to images with some of theirs given."""
    metrics: Figures = {}
    rows: list[list] = []
    for protocol, prefix, images in (
        ("annotation", "predict_overall", "without tags"),
        ("completion", "predict_completion", "with some tags given"),
    ):
        trial = trials[protocol]
        if not trial.truth.any():
            continue
        added, _ = added_by_default(trial, choices[protocol], thresholds[protocol])
        pooled = overall(added, trial.truth)
        metrics |= {f"{prefix}_{name}": value for name, value in pooled._asdict().items()}
        rows.append([images, thresholds[protocol], float((added != NO_TAG).sum(1).mean()), *pooled])
        if protocol == "annotation":
            by_tag = per_tag(added, trial.truth)
            metrics["predict_precision"] = float(by_tag.precision.mean())
            metrics["predict_recall"] = float(by_tag.recall.mean())
            metrics["predict_f1"] = float(by_tag.f1())
    columns = ["images", "threshold", "tags added to each", "precision", "recall", "f1"]
    return metrics, Table("What predict adds by default, over all pairs of image and tag", columns, rows)


def _compare(
    protocol: str,
    trial: Trial,
    metrics: Mapping[str, Mapping],
    main: str,
    draws: Mapping[str, np.ndarray],
    choices: Mapping[str, Choice],
) -> tuple[Figures, list[Section]]:
    """`draws` are the bootstrap's values of the figure `main`. All systems have the same weights, so they pair."""
    flat = {
        f"{name}_{system}".removesuffix("_full"): float(value)
        for system, own in metrics.items()
        for name, value in own.items()
    }
    title = f"{protocol} at {trial.count} {'tag' if trial.count == 1 else 'tags'}"
    image_count = np.count_nonzero(trial.truth.any(1))
    has_intervals = image_count >= FEWEST_FOR_INTERVALS
    if has_intervals:
        flat[f"{main}_low"], flat[f"{main}_high"] = np.quantile(draws["full"], [0.025, 0.975]).tolist()
    gains: list[list] = []
    for better, worse in COMPARISONS:
        interval = f"unknown: too few images ({image_count}) to tell a gain from chance"
        if has_intervals:
            low, high = np.quantile(draws[better] - draws[worse], [0.025, 0.975])
            interval = f"{low:+.3f} to {high:+.3f}"
        seen = metrics[better][main] - metrics[worse][main]
        gains.append([TITLES[better], TITLES[worse], f"{seen:+.3f}", interval])
    names = [name.replace("_", " ") for name in metrics["full"]]
    rows: list[list] = [[TITLES[system], *map(float, own.values())] for system, own in metrics.items()]
    settings = [[TITLES[system], *map(str, choice[:-1])] for system, choice in choices.items()]
    return flat, [
        Table(title, ["system", *names], rows),
        Table(f"{title}: gains in {main}", ["system", "against", "gain", "95% interval"], gains),
        Table(f"{title}: what validation chose", ["system", *Choice._fields[:-1]], settings),
    ]
