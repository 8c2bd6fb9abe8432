"""Keywords with levels, such as Animals|Dog. They form a tree, and each of its nodes is a tag."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain
from types import MappingProxyType
from typing import NamedTuple

from espalier.errors import UserError, some_of
from espalier.io.findings import note
from espalier.loading.tag_cells import Levels, distinct_tags, plain_tag

MAX_LEVELS = 64

type Lineages = Mapping[str, Levels]  # by plain tag, for those below another: the tags from the root down to it
NO_LINEAGES: Lineages = MappingProxyType({})


class TagTable[Name](NamedTuple):
    """The first two are by the image's name as the source has it."""

    tags: dict[Name, list[str]]  # as they were typed
    splits: dict[Name, str]  # where the source states one
    lineages: Lineages = NO_LINEAGES


def flatten_levels[Name](
    tags_of_image: dict[Name, list[Levels]], known: Collection[str], known_lineages: Lineages = NO_LINEAGES
) -> TagTable[Name]:
    """Each level becomes a tag. A word in two places of the tree becomes two: `Jaguar (Animals)`, `Jaguar (Cars)`.

    Args:
        tags_of_image: As they were typed.
        known: Plain tags that are known to exist. A word keeps the name that it has there.
        known_lineages: Of those tags. The same word in another place is another tag.
    """
    keywords = dict.fromkeys(chain.from_iterable(tags_of_image.values()))
    if (depth := max(map(len, keywords), default=0)) > MAX_LEVELS:
        raise UserError(f"A keyword has {depth:,} levels. The limit is {MAX_LEVELS}.")
    places = _places_of_words(keywords)
    if ambiguous := sorted(word for word in places if len(places[word]) > 1):
        note(f"These tags lie below several others, and are told apart by them: {some_of(ambiguous)}.")

    names_of_keyword = {levels: tuple(_names(levels, places, known, known_lineages)) for levels in keywords}
    lineages: dict[str, Levels] = {}
    for names in sorted(names_of_keyword.values(), key=len, reverse=True):
        for end in range(2, len(names) + 1):
            tag = plain_tag(names[end - 1])
            lineages[tag] = max(lineages.get(tag, ()), names[:end], key=len)

    def flattened(tags: list[Levels]) -> Iterator[str]:
        lower_words = {plain_tag(word) for levels in tags for word in levels[1:]}
        for levels in tags:
            # Photo managers store each keyword twice: with its levels, and alone.
            if len(levels) > 1 or plain_tag(levels[0]) not in lower_words:
                yield from names_of_keyword[levels]

    tags = {name: distinct_tags(flattened(tags)) for name, tags in tags_of_image.items()}
    return TagTable(tags, {}, lineages)


def with_ancestors(tags: Iterable[str], lineages: Lineages) -> list[str]:
    """The tags, and then those that they imply."""
    tags = list(tags)
    return distinct_tags([*tags, *(ancestor for tag in tags for ancestor in lineages.get(plain_tag(tag), ()))])


def keyword_of(lineage: Levels) -> Levels:
    """The levels as a photo manager has them: `Jaguar (Cars)` below `Cars` is `Jaguar` again."""
    words: list[str] = []
    for name in lineage:
        qualifiers = (_qualified("", words, count) for count in range(1, len(words) + 1))
        qualifier = next((text for text in qualifiers if name.lower().endswith(text.lower())), "")
        words.append(name[: len(name) - len(qualifier)])
    return tuple(words)


def _places_of_words(keywords: Iterable[Levels]) -> dict[str, set[Levels]]:
    """The different lists of ancestors that each plain word has. `Dog|Pug` agrees with `Animals|Dog|Pug`."""
    places: dict[str, set[Levels]] = defaultdict(set)
    for levels in keywords:
        words = tuple(map(plain_tag, levels))
        for position in range(1, len(words)):
            places[words[position]].add(words[:position])
    for own in places.values():
        own -= {ancestors[start:] for ancestors in own for start in range(1, len(ancestors))}
    return places


def _names(
    levels: Levels, places: Mapping[str, set[Levels]], known: Collection[str], known_lineages: Lineages
) -> Iterator[str]:
    """A word is qualified by as many of its nearest ancestors as tell it apart."""
    yield levels[0]
    for position in range(1, len(levels)):
        word, ancestors = levels[position], levels[:position]
        own_place = tuple(map(plain_tag, ancestors))
        others = [place for place in places[plain_tag(word)] if place[-position:] != own_place]
        counts = range(1, position + 1)
        known_counts = (count for count in counts if plain_tag(_qualified(word, ancestors, count)) in known)
        telling_counts = (count for count in counts if all(place[-count:] != own_place[-count:] for place in others))
        count = max(known_counts, default=0) or (next(telling_counts) if others else 0)
        if lineage := known_lineages.get(plain_tag(word)):
            known_place = map(plain_tag, reversed(keyword_of(lineage)[:-1]))
            agrees = all(one == other for one, other in zip(known_place, reversed(own_place), strict=False))
            count = 0 if agrees else count or position
        yield _qualified(word, ancestors, count) if count else word


def _qualified(word: str, ancestors: Iterable[str], count: int) -> str:
    return f"{word} ({', '.join(list(ancestors)[-count:])})"
