"""The stage after gradient training: fit any kernel head, fill the bank, and let validation choose the settings."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from annotation.completion import Choice, Completion, Evidence
from annotation.evaluation.protocols import COMPLETION_COUNT, ProtocolName, Trial, make_trials
from annotation.evaluation.thresholds import choose_thresholds
from annotation.evaluation.tuning import FULL_SYSTEM, choose_systems, metric_key
from annotation.fitted import FittedCompletion
from annotation.implications import Implications
from annotation.names import NameScorer, embed_tags
from annotation.neighbours import Bank
from annotation.settings import CompletionSettings, TaggerSettings
from annotation.spec import TagSpec
from annotation.taggers.features import FeatureExtractor, ImageFeatures
from annotation.taggers.heads import Head, read_head
from annotation.taggers.kernel import KernelSettings
from annotation.taggers.kernel_head import KernelHead, fit_kernel_head
from annotation.targets import tag_table
from espalier.backbones.siglip import Siglip
from espalier.errors import UserError
from espalier.io.console import say
from espalier.metrics.tags import hide_tags, per_image, random_parts
from espalier.records import Splits

MAX_LEFT_OUT = 5000  # images that validate a kernel head


class _Pool(NamedTuple):
    """The N distinct images of the training and validation splits. Copies of an image are one, with the tags of all."""

    features: Tensor  # (N, D)
    tags: sparse.csr_array  # (N, T)
    identities: Tensor  # (N,)
    files: list[str]
    validation_rows: np.ndarray  # the row of each image of the validation split


class _Validation(NamedTuple):
    """The Q images of the pool on which settings are chosen."""

    rows: np.ndarray  # (Q,)
    scores: Tensor  # (Q, T) from the image alone, by a head that has not been fitted on it
    conditioned: Callable[[Tensor], Tensor]  # from given tags (Q, T) to the scores in their light
    region_tags: np.ndarray | None  # (Q, T)


def fit_completion(
    extractor: FeatureExtractor,
    splits: Splits,
    spec: TagSpec,
    settings: TaggerSettings,
    siglip: Siglip | None,
    seed: int,
) -> FittedCompletion:
    """The bank holds the training and the validation images. An image that is validated is never its own neighbour."""
    tags = spec.tags
    vectors = embed_tags(siglip, list(map(spec.spelling, tags))) if siglip else None  # first, as it may need a download
    train = extractor.extract_split(splits.train, "training")
    val = extractor.extract_split(splits.val, "validation", settings.regions_if_used)
    pool = _pool_splits(splits, train, val, tags)

    head: Head
    if extractor.frozen_taggers:
        names = None if vectors is None else NameScorer.fit(vectors, pool.features, pool.tags)
        kernel_head, validation = _fit_leaving_out(pool, extractor.emphasis(), names, settings.kernel, seed)
        head = kernel_head
    else:
        kernel_head = None
        head = read_head(extractor.tagger, kernel_head)
        held_out = pool.features[pool.validation_rows]
        scores = head.unconditioned(held_out, head.embed(held_out))
        validation = _Validation(pool.validation_rows, scores, lambda _: scores, val.region_tags.numpy())

    embeddings = head.embed(pool.features)
    bank = Bank.fit(embeddings, pool.tags, settings.completion.variance, pool.identities, pool.files)
    rows = validation.rows
    mined = pool.tags[rows], validation.scores.numpy()
    implications = Implications.mine(*mined) if kernel_head else None

    def complete(given: np.ndarray) -> Completion:
        network = validation.conditioned(torch.from_numpy(given)).numpy()
        log_lifts = implications.log_lifts(given, own=mined) if implications else None
        evidence = Evidence(embeddings[rows], network, given, validation.region_tags, pool.identities[rows], log_lifts)
        return Completion(bank, evidence, max(settings.completion.neighbours), settings.completion.terms)

    say(f"Choosing the settings of completion on {len(rows):,} images.")
    trials = make_trials(pool.tags[rows].toarray() > 0, len(tags), seed, complete)
    choices, metrics = _choose_settings(trials, settings.completion, len(splits.test), seed)
    full_choices = {protocol: systems[FULL_SYSTEM] for protocol, systems in choices.items()}
    thresholds = choose_thresholds(trials, full_choices)
    siglip_weights = siglip.image_weights() if siglip else None
    return FittedCompletion(bank, kernel_head, choices, thresholds, metrics, implications, siglip_weights)


def _pool_splits(splits: Splits, train: ImageFeatures, val: ImageFeatures, tags: Sequence[str]) -> _Pool:
    identities = torch.cat([train.identities, val.identities])
    _, first_copies, pool_rows = np.unique(identities, return_index=True, return_inverse=True)
    if len(first_copies) < 2:
        raise UserError(f"All training images of {splits.train.root} are copies of one.")

    image_count = len(identities)
    is_copy_of = sparse.csr_array((np.ones(image_count, np.float32), (pool_rows, np.arange(image_count))))
    all_tags = sparse.vstack([tag_table(splits.train, tags), tag_table(splits.val, tags)])
    all_files = [record.file for record in (*splits.train, *splits.val)]
    return _Pool(
        features=torch.cat([train.features, val.features])[first_copies],
        tags=(is_copy_of @ all_tags).minimum(1),
        identities=identities[first_copies],
        files=[all_files[index] for index in first_copies],
        validation_rows=pool_rows[len(splits.train) :],
    )


def _fit_leaving_out(
    pool: _Pool, emphasis: Tensor, names: NameScorer | None, settings: KernelSettings, seed: int
) -> tuple[KernelHead, _Validation]:
    """A kernel head on the whole pool. Any image can validate it, with the scores that it gets when it is left out."""
    say("Fitting the kernel head. Training and validation images are pooled, and each is left out in turn.")
    rows = np.random.default_rng(seed).permutation(len(pool.features))[:MAX_LEFT_OUT]
    head, scores = fit_kernel_head(pool.features, emphasis, pool.tags, torch.from_numpy(rows), settings, names)
    targets = pool.tags[rows].toarray() > 0
    errors = torch.from_numpy(targets).float() - scores
    hidden = hide_tags(targets, seed)
    given = torch.from_numpy(targets & ~hidden)

    def completion_recall(head: KernelHead) -> float:
        ranked = head.conditioned(scores, given, errors).masked_fill(given, -1).topk(COMPLETION_COUNT)
        return float(per_image(ranked.indices.numpy(), hidden).recall)

    head = max((replace(head, conditioning=value) for value in settings.conditioning), key=completion_recall)
    return head, _Validation(rows, scores, partial(head.conditioned, scores, left_out_errors=errors), region_tags=None)


def _choose_settings(
    trials: dict[ProtocolName, Trial], settings: CompletionSettings, test_size: int, seed: int
) -> tuple[dict[ProtocolName, dict[str, Choice]], dict[str, float]]:
    """The best choice for each protocol and system, and the validation metrics that these choices reach."""
    annotation = trials["annotation"]
    completion = trials["completion"]

    # F1 over tags depends on the number of images, so it is measured on parts that are as large as the test split.
    parts = random_parts(len(annotation.targets), test_size, seed)
    annotation_f1 = partial(annotation.validation_f1, parts=parts)
    annotation_choices = choose_systems(settings.grid, annotation_f1)

    # Completion is scored by each image's recall, which the likeliest tags serve best. It needs no tag thresholds.
    completion_choices = choose_systems({**settings.grid, "quota": [0.0], "bonus": [0]}, completion.recall)
    # The best of a hundred trials gains on a small library by chance alone, and then loses on new photos.
    full, network = completion_choices[FULL_SYSTEM], completion_choices["network"]
    if 0 in settings.fusion and completion.is_chance(full, network, settings.least_gain):
        completion_choices[FULL_SYSTEM] = network._replace(first_tags=full.first_tags)

    metrics = {}
    for system, choice in annotation_choices.items():
        metrics[metric_key("val/f1", system)] = annotation_f1(choice)
    for system, choice in completion_choices.items():
        metrics[metric_key("val/completion_recall", system)] = completion.recall(choice)
    metrics["val/score"] = metrics["val/f1"]

    with_thresholds = {system: annotation.with_tag_thresholds(choice) for system, choice in annotation_choices.items()}
    return {"annotation": with_thresholds, "completion": completion_choices}, metrics
