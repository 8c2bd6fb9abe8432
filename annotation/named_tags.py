"""`predict add_tags=`: tags that no training photo has."""

from dataclasses import dataclass

from torch import Tensor

from annotation.adding import SCORE_DECIMALS
from annotation.fitted import FittedCompletion
from annotation.names import NameScorer, embed_tags
from annotation.spec import TagSpec
from espalier.backbones.siglip import INSTALL_HINT, Siglip
from espalier.errors import UserError, some_of
from espalier.io.console import say
from espalier.loading.tag_cells import distinct_tags, plain_tag
from espalier.predictions import Tag
from espalier.predictor import InferenceContext
from espalier.settings.validation import AddedClasses

MOST_TAGS = 10_000


@dataclass(frozen=True)
class NamedTags:
    tags: list[str]
    vectors: Tensor
    scorer: NameScorer

    @classmethod
    def of(
        cls, typed: AddedClasses | None, spec: TagSpec, fitted: FittedCompletion, context: InferenceContext
    ) -> NamedTags | None:
        """None if there is no tag that the model does not know."""
        if typed is None:
            return None
        scorer = fitted.kernel_head and fitted.kernel_head.names
        if not (scorer and spec.text_model):
            raise UserError(f"add_tags needs a run of annotation_fast with SigLIP. Train again after {INSTALL_HINT}")
        tags = distinct_tags([typed] if isinstance(typed, str) else typed)
        if not 0 < len(tags) <= MOST_TAGS:
            raise UserError(f"add_tags takes from 1 to {MOST_TAGS:,} tags, as in add_tags=[sunset,kayak].")

        known = {plain_tag(tag) for tag in tags} & set(spec.tags)
        if known:
            say(f"The model has learnt these from photos, and scores them as always: {some_of(sorted(known))}.")
        if not (new_tags := [tag for tag in tags if plain_tag(tag) not in known]):
            return None
        return cls(new_tags, embed_tags(Siglip(spec.text_model, context.cache, context.device), new_tags), scorer)

    def __call__(self, features: Tensor, threshold: float | None) -> list[list[Tag]]:
        """Those that each image gets. Without a `threshold`, the scorer's own applies."""
        scores = self.scorer.new_scores(features, self.vectors).double().round(decimals=SCORE_DECIMALS)
        is_added = (scores >= (self.scorer.threshold if threshold is None else threshold)) & (scores > 0)
        added: list[list[Tag]] = [[] for _ in scores]
        for (row, column), score in zip(is_added.nonzero().tolist(), scores[is_added].tolist(), strict=True):
            added[row].append({"tag": self.tags[column], "score": score, "given": False})
        return added
