"""What users are told about an image: its tags, and on request why."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from annotation.completion import Choice, Completion
from annotation.diagram import draw_hasse
from espalier.metrics.tags import NO_TAG
from espalier.vision.drawing import fitted, font
from espalier.vision.images import DecodedImage

PANEL, LINE = (480, 320), 22  # pixels
DRAWN_NEIGHBOURS = 8  # those with the largest votes; more make a diagram that nobody can read


def added_tags(columns: np.ndarray, scores: np.ndarray, tags: Sequence[str]) -> list[list[Any]]:
    """The tables of `adding.added_columns` as entries of `predictions.json`."""
    return [
        [
            {"tag": tags[column], "score": score, "given": False}
            for column, score in zip(own_columns, own_scores, strict=True)
            if column != NO_TAG
        ]
        for own_columns, own_scores in zip(columns.tolist(), scores.tolist(), strict=True)
    ]


def explanations(
    completion: Completion, choice: Choice, tags: Sequence[str], added: Sequence[Sequence[Any]]
) -> list[Any]:
    """An added tag's score is its part from the network plus what each neighbour contributed."""
    bank, index = completion.bank, {tag: column for column, tag in enumerate(tags)}
    first, part, own = completion.first_tags(choice), completion.neighbours_part(choice), completion.network
    tables = (*completion.neighbours(choice), completion.relatedness(choice), completion.votes(choice))

    def explain(image: int) -> Any:
        rows, similarities, related, votes = (table[image].tolist() for table in tables)
        wanted, theirs = [index[one["tag"]] for one in added[image]], [bank.tags_of(row) for row in rows if row >= 0]
        totals = {tag: sum(vote for vote, has in zip(votes, theirs, strict=False) if tag in has) for tag in wanted}
        neighbours = [
            {
                "image": bank.files[row],
                "tags": [tags[tag] for tag in has],
                "similarity": round(similarity, 4),
                "relatedness": round(relatedness, 4),
                "share": round(vote / (sum(votes) or 1), 4),
                "contributed": {
                    tags[tag]: round(float(part[image, tag]) * vote / totals[tag], 5)
                    for tag in wanted
                    if tag in has and part[image, tag]
                },
            }
            for has, row, similarity, relatedness, vote in zip(theirs, rows, similarities, related, votes, strict=False)
        ]
        return {
            "first_tags": [tags[tag] for tag in np.flatnonzero(first[image]).tolist()],
            "network": {tags[tag]: round((1 - choice.fusion) * float(own[image, tag]), 5) for tag in wanted},
            "neighbours": sorted(neighbours, key=lambda neighbour: -neighbour["share"]),
        }

    return [explain(image) for image in range(len(added))]


def draw_tags(decoded: DecodedImage, prediction: Any) -> Image.Image:
    """The image above its tags. An explanation adds the weightiest neighbours, and their lattice at the side."""
    lines = [
        (f"{one['tag']}  (given)" if one["given"] else f"{one['tag']}  {one['score']:.2f}")
        for one in prediction["tags"]
    ]
    diagram = Image.new("RGB", (0, 0))
    if why := prediction.get("explanation"):
        shown = why["neighbours"][:DRAWN_NEIGHBOURS]
        lines += ["", f"{len(shown)} of {len(why['neighbours'])} neighbours, with their share of the vote:"]
        lines += [f"{at}. {one['share']:.0%}  {', '.join(one['tags'])}" for at, one in enumerate(shown, start=1)]
        diagram = draw_hasse([why["first_tags"], *(one["tags"] for one in shown)])
    photo = fitted(Image.fromarray(decoded.pixels), PANEL)
    height = max(photo.height + LINE * (len(lines) + 1), diagram.height)
    image = Image.new("RGB", (PANEL[0] + diagram.width, height), "white")
    image.paste(photo)
    pen = ImageDraw.Draw(image)
    for number, line in enumerate(lines):
        pen.text((8, photo.height + LINE * (number + 0.5)), line, "#1d2520", font(16))
    image.paste(diagram, (PANEL[0], 0))
    return image
