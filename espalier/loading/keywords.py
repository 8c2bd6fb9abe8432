"""The keywords of photos: in XMP sidecar files, and in the XMP and IPTC inside the photos."""

import os
import sys
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from PIL import Image, IptcImagePlugin

from espalier.errors import UserError
from espalier.io.console import progress
from espalier.io.findings import UnusableRows
from espalier.io.xmp import MAX_BYTES, Field, Packet
from espalier.loading.tag_cells import plain_tag
from espalier.loading.tag_levels import NO_LINEAGES, Levels, Lineages, TagTable, flatten_levels
from espalier.vision.images import DECODING_ERRORS

SUBJECT = Field("dc", "http://purl.org/dc/elements/1.1/", "subject")
HIERARCHY = Field("lr", "http://ns.adobe.com/lightroom/1.0/", "hierarchicalSubject")
DIGIKAM = Field("digiKam", "http://www.digikam.org/ns/1.0/", "TagsList", "Seq")
WINDOWS = Field("MicrosoftPhoto", "http://ns.microsoft.com/photo/1.0/", "LastKeywordXMP")
SEPARATORS = {SUBJECT: "|", HIERARCHY: "|", DIGIKAM: "/", WINDOWS: "/"}  # between the levels of a keyword

SUFFIX = ".xmp"
IPTC_KEYWORDS = (2, 25)
DARKTABLE = "darktable"  # the root of the keywords in which that program keeps notes for itself


@cache
def added_to(field: Field) -> Field:
    """Where we list the items that we have added to a field."""
    return Field("espalier", "urn:espalier:xmp:1:", f"added{field.name[0].upper()}{field.name[1:]}")


class Metadata(NamedTuple):
    """What one photo has."""

    sidecars: dict[Path, Packet]  # the one that is named after the photo's whole name comes first
    embedded: Packet | None
    iptc_keywords: list[str]

    @property
    def packets(self) -> list[Packet]:
        return [*self.sidecars.values(), *([self.embedded] if self.embedded else [])]

    def keywords(self) -> list[Levels]:
        """Those of the user. What we have added is a guess, which no model should learn from or build on."""
        texts: dict[Field, list[str]] = {}
        for field in SEPARATORS:
            texts[field] = [text for packet in self.packets for text in packet.get(field)]
        texts[SUBJECT] += self.iptc_keywords

        hierarchical, flat = ([split_levels(text, "|") for text in texts[field]] for field in (HIERARCHY, SUBJECT))
        keywords = hierarchical + flat
        repeated = {"/".join(levels) for levels in keywords if len(levels) > 1 or levels in hierarchical}
        for field in (DIGIKAM, WINDOWS):  # where these repeat the others, those tell AC/DC from two levels
            keywords += [split_levels(text, "/") for text in texts[field] if text not in repeated]

        notes = [levels for levels in keywords if levels[:1] == (DARKTABLE,)]
        left_out = {(), *notes, *((word,) for levels in notes for word in levels), *self.guesses()}
        left_out |= {split_levels(text, "/") for packet in self.packets for text in packet.get(added_to(DIGIKAM))}
        return [levels for levels in dict.fromkeys(keywords) if levels not in left_out]

    def guesses(self) -> set[Levels]:
        """All that we have ever added, even what the user has deleted since."""
        marked = (
            text for packet in self.packets for field in (HIERARCHY, SUBJECT) for text in packet.get(added_to(field))
        )
        return {split_levels(text, "|") for text in marked}


def split_levels(text: str, separator: str) -> Levels:
    return tuple(filter(None, map(str.strip, text.split(separator))))


class _Listing:
    def __init__(self, folder: Path) -> None:
        self.sidecars: dict[str, list[str]] = {}  # by the name without `.xmp`, in lower case
        self.owner_counts: Counter[str] = Counter()  # of the other files, by their names with and without a suffix
        with suppress(OSError):  # whoever opens the photo says what is wrong
            for name in sorted(os.listdir(folder)):
                stem, suffix = os.path.splitext(name)
                if suffix.lower() == SUFFIX:
                    self.sidecars.setdefault(stem.lower(), []).append(name)
                else:
                    self.owner_counts.update({name, stem})


class MetadataReader:
    """It lists each folder once, so it does not see sidecars that are written later."""

    def __init__(self) -> None:
        self._listing = lru_cache(maxsize=256)(_Listing)

    def sidecars(self, photo: Path) -> list[Path]:
        """digiKam, darktable and Immich write `a.jpg.xmp`, and Lightroom writes `a.xmp`. Letter case may differ."""
        listing = self._listing(photo.parent)
        found = []
        for stem in dict.fromkeys([photo.name, photo.stem]):
            for name in listing.sidecars.get(stem.lower(), ()):
                own_stem = name[: -len(SUFFIX)]
                if own_stem == stem or not listing.owner_counts[own_stem]:
                    found.append(photo.parent / name)
        return found

    def is_shared(self, sidecar: Path) -> bool:
        """Whether it may belong to several files, as to a raw file and its JPEG."""
        return self._listing(sidecar.parent).owner_counts[sidecar.stem] > 1

    def __call__(self, photo: Path) -> Metadata:
        sidecars = {path: Packet.parse(_read_sidecar(path), path) for path in self.sidecars(photo)}
        xmp, iptc_keywords = _embedded(photo)
        return Metadata(sidecars, Packet.parse(xmp, photo) if xmp else None, iptc_keywords)


def read_keywords(
    photos: Sequence[Path], known: Collection[str] = (), lineages: Lineages = NO_LINEAGES, is_strict: bool = True
) -> TagTable[Path]:
    """The tags of the photos that have keywords.

    Args:
        photos: Their files.
        known: Plain tags that are known to exist.
        lineages: Of the known tags.
        is_strict: Whether it is refused if the XMP of many photos is damaged. Else such photos just have no keywords.
    """
    read = MetadataReader()
    keywords = {}
    shared: dict[Levels, Levels] = {}  # one copy of each, for all photos
    odd_photos = UnusableRows("photos' keywords")
    for photo in progress(photos, "Reading keywords", unit="photo"):
        with odd_photos.skipping():
            if own := read(photo).keywords():
                keywords[photo] = [shared.setdefault(levels, levels) for levels in own]
    odd_photos.settle(len(photos) if is_strict else sys.maxsize)

    slashed = _levels_of_slashed(shared, known)
    return flatten_levels(
        {photo: [slashed.get(levels, levels) for levels in own] for photo, own in keywords.items()}, known, lineages
    )


def _levels_of_slashed(keywords: Collection[Levels], known: Collection[str]) -> dict[Levels, Levels]:
    """`Animals/Dog` has two levels if `Animals` is a tag, or has a second child. `AC/DC` and `b/w` stay whole."""
    whole = {*known, *(plain_tag(word) for levels in keywords if len(levels) > 1 for word in levels)}
    split = {levels: split_levels(levels[0], "/") for levels in keywords if len(levels) == 1}
    split = {keyword: levels for keyword, levels in split.items() if levels and plain_tag(keyword[0]) not in whole}

    forms_of_root = defaultdict(set)
    for levels in split.values():
        forms_of_root[plain_tag(levels[0])].add(plain_tag("/".join(levels)))
    roots = {root for root, forms in forms_of_root.items() if len(forms) > 1 or root in whole}
    is_root = {root for root in roots if len(root) > 1 and not root.isdecimal()}  # as in 1/250 and 1/60
    return {keyword: levels for keyword, levels in split.items() if plain_tag(levels[0]) in is_root}


def _read_sidecar(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(min(MAX_BYTES, path.stat().st_size) + 1)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error


def _embedded(photo: Path) -> tuple[bytes, list[str]]:
    """The XMP packet and the IPTC keywords. Whoever decodes a damaged photo says what is wrong with it."""
    xmp = b""
    keywords: list[str] = []
    with suppress(*DECODING_ERRORS), Image.open(photo) as file:
        packet = file.info.get("xmp") or b""
        xmp = packet.encode() if isinstance(packet, str) else packet
        values = (IptcImagePlugin.getiptcinfo(file) or {}).get(IPTC_KEYWORDS) or []
        keywords = list(_iptc_texts([values] if isinstance(values, bytes) else values))
    return xmp, keywords


def _iptc_texts(values: Iterable[bytes | None]) -> Iterator[str]:
    """IPTC's own mark of the encoding is often missing. Older programs wrote Windows' Western one."""
    for value in filter(None, values):
        try:
            yield value.decode().strip("\0")
        except UnicodeDecodeError:
            yield value.decode("cp1252", "replace").strip("\0")
