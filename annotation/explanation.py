"""Why an image got its tags: what `predict explain=true` adds to a prediction."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from annotation.adding import AddedTags
from annotation.completion import Choice, Completion
from annotation.implications import Implications
from annotation.neighbours import NO_NEIGHBOUR
from annotation.reasons import Reason, reason_for


class ExplainedNeighbour(TypedDict):
    image: str
    tags: list[str]
    similarity: float
    relatedness: float
    share: float  # of all neighbours' votes
    contributed: dict[str, float]  # to the scores of added tags


class Explanation(TypedDict):
    """An added tag's score is the network's part plus what the neighbours contributed."""

    first_tags: list[str]
    network: dict[str, float]  # its part of each added tag's score
    implications: list[Reason]  # for the added tags that the given ones speak for
    neighbours: list[ExplainedNeighbour]  # the largest share first


class Explainer:
    """Explains the tags that `add_tags` gave with this completion and this choice.

    Args:
        labels: The names of the tags, by column.
        implications: They give the reasons in words.
    """

    def __init__(
        self,
        completion: Completion,
        choice: Choice,
        added: AddedTags,
        labels: Sequence[str],
        implications: Implications | None = None,
    ) -> None:
        self.given = completion.evidence.given
        self.implications = implications
        self.bank = completion.bank
        self.added = added
        self.labels = labels
        self.network_part = completion.network_part(choice)
        self.first_tags = completion.first_tags(choice)
        self.neighbours = completion.neighbours(choice)
        self.relatedness = completion.relatedness(choice)
        self.votes = completion.votes(choice)
        self.neighbours_part = completion.neighbours_part(choice)

    def explain(self, image: int) -> Explanation:
        network_part = {
            self.labels[tag]: round(float(self.network_part[image, tag]), 5) for tag in self.added.columns_of(image)
        }
        return {
            "first_tags": [self.labels[tag] for tag in np.flatnonzero(self.first_tags[image]).tolist()],
            "network": network_part,
            "implications": self._reasons(image),
            "neighbours": sorted(self._explain_neighbours(image), key=lambda neighbour: -neighbour["share"]),
        }

    def _reasons(self, image: int) -> list[Reason]:
        if not (implications := self.implications):
            return []
        reasons = (
            reason_for(tag, self.given[image], implications, self.labels) for tag in self.added.columns_of(image)
        )
        return [reason for reason in reasons if reason]

    def _explain_neighbours(self, image: int) -> list[ExplainedNeighbour]:
        rows = [row for row in self.neighbours.rows[image].tolist() if row != NO_NEIGHBOUR]
        tag_lists = [self.bank.tags_of(row) for row in rows]
        votes = self.votes[image, : len(rows)].tolist()
        total_vote = sum(votes) or 1
        contributions = self._contributions(image, tag_lists, votes)
        return [
            {
                "image": self.bank.files[row],
                "tags": [self.labels[tag] for tag in tag_lists[place]],
                "similarity": round(float(self.neighbours.similarities[image, place]), 4),
                "relatedness": round(float(self.relatedness[image, place]), 4),
                "share": round(votes[place] / total_vote, 4),
                "contributed": contributions[place],
            }
            for place, row in enumerate(rows)
        ]

    def _contributions(self, image: int, tag_lists: list[list[int]], votes: list[float]) -> list[dict[str, float]]:
        """For each neighbour. The neighbours' part of a score is divided among those with the tag, by their votes."""
        contributions: list[dict[str, float]] = [{} for _ in votes]
        for tag in self.added.columns_of(image):
            part = float(self.neighbours_part[image, tag])
            if part == 0:
                continue
            voters = [place for place, tags in enumerate(tag_lists) if tag in tags]
            vote_for_tag = sum(votes[place] for place in voters)
            for place in voters:
                contributions[place][self.labels[tag]] = round(part * votes[place] / vote_for_tag, 5)
        return contributions
