"""`predict format=xmp`: the added tags as XMP sidecar files, which photo managers read."""

import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from espalier.errors import UserError
from espalier.inference.writers import Write
from espalier.io.console import say
from espalier.io.files import replacing
from espalier.io.folders import common_folder
from espalier.io.xmp import Field, Packet
from espalier.loading.keywords import (
    DIGIKAM,
    HIERARCHY,
    SEPARATORS,
    SUBJECT,
    Metadata,
    MetadataReader,
    added_to,
    split_levels,
)
from espalier.loading.tag_cells import Levels, plain_tag
from espalier.loading.tag_levels import Lineages, keyword_of
from espalier.predictions import Prediction


class SidecarWriter:
    """Writes a sidecar for each photo that gains a keyword. No photo is ever opened for writing.

    Args:
        paths: The photos.
        source: What they were found by. The sidecars lie below `output` as the photos lie below that folder.
        lineages: Of the tags that lie below others.
        beside_photos: Whether the sidecars go there instead.
    """

    output = "sidecars"

    def __init__(self, paths: Sequence[Path], source: str, lineages: Lineages, beside_photos: bool) -> None:
        self.top_folder = Path(source).expanduser()
        if not self.top_folder.is_dir():
            self.top_folder = common_folder(paths)
        self.lineages = lineages
        self.beside_photos = beside_photos
        self.read = MetadataReader()

    @contextmanager
    def writing(self, folder: Path) -> Iterator[Write]:
        count = 0
        failures = []

        def write(prediction: Prediction) -> None:
            nonlocal count
            if "error" not in prediction:
                try:
                    count += self._write(prediction, folder / self.output)
                except UserError as error:  # one damaged sidecar must not stop a library
                    failures.append(str(error))

        yield write
        say(f"{count:,} photos have new keywords{', in sidecars beside them' if self.beside_photos else ''}.")
        if failures:
            raise UserError(f"{len(failures):,} photos got no sidecar. The first: {failures[0]}")

    def _write(self, prediction: Prediction, folder: Path) -> bool:
        if all(tag["given"] for tag in prediction["tags"]):
            return False
        photo = Path(prediction["image"])
        metadata = self.read(photo)
        keywords = [self._keyword(tag["tag"]) for tag in prediction["tags"] if not tag["given"]]
        new_keywords = _not_guessed_before(keywords, metadata)
        if not new_keywords:
            return False

        packet = completed_packet(metadata, new_keywords)
        path = self._sidecar_of(photo, metadata)
        # A sidecar that is a link stays one.
        path = path.resolve() if self.beside_photos else folder / os.path.relpath(path, self.top_folder)
        with replacing(path, durable=self.beside_photos) as file:
            file.write(packet.to_bytes())
            if self.beside_photos and path.exists():
                shutil.copymode(path, file.name)
        return True

    def _keyword(self, tag: str) -> Levels:
        lineage = self.lineages.get(plain_tag(tag))
        return keyword_of(lineage) if lineage else split_levels(tag, "|")

    def _sidecar_of(self, photo: Path, metadata: Metadata) -> Path:
        """The one that it has, unless that is another file's too."""
        existing = next(iter(metadata.sidecars), None)
        if existing and not self.read.is_shared(existing):
            return existing
        return photo.with_name(f"{photo.name}.xmp")


def _not_guessed_before(keywords: Sequence[Levels], metadata: Metadata) -> list[Levels]:
    """An earlier guess is either there already, or the user has deleted it. Then it stays away, wherever it lies."""
    guesses = {tuple(map(plain_tag, levels)) for levels in metadata.guesses()}
    present = {plain_tag(word) for packet in metadata.packets for word in packet.get(SUBJECT)}
    deleted = {levels[-1] for levels in guesses if levels} - present
    plain_keywords = (tuple(map(plain_tag, levels)) for levels in keywords)
    pairs = zip(keywords, plain_keywords, strict=True)
    return [levels for levels, plain in pairs if plain and plain not in guesses and plain[-1] not in deleted]


def completed_packet(metadata: Metadata, new_keywords: Sequence[Levels]) -> Packet:
    """The photo's sidecar, or else its own XMP, with the new keywords added and marked.

    A manager reads only one file and one field. So each field that we write also gets all of the user's keywords.
    """
    if any(packet.has(field) for packet in metadata.sidecars.values() for field in SEPARATORS):
        metadata = Metadata(metadata.sidecars, None, [])  # what only the photo has, the user may have deleted
    own_keywords = metadata.keywords()
    packet = next((packet for packet in metadata.packets if packet.descriptions), None) or Packet.parse(b"", "")
    own_paths, new_paths = _deepest(own_keywords), _deepest(new_keywords)

    _extend(packet, SUBJECT, _words(own_keywords), _words(new_keywords))
    for field, separator in ((HIERARCHY, "|"), (DIGIKAM, "/")):
        if field == HIERARCHY or packet.has(field):
            _extend(packet, field, map(separator.join, own_paths), map(separator.join, new_paths))
    return packet


def _extend(packet: Packet, field: Field, own_texts: Iterable[str], new_texts: Iterable[str]) -> None:
    present = set(map(plain_tag, packet.get(field)))

    def missing(texts: Iterable[str]) -> list[str]:
        spellings = {plain_tag(text): text for text in texts if plain_tag(text) not in present}
        present.update(spellings)
        return list(spellings.values())

    packet.add(field, missing(own_texts))
    added = missing(new_texts)
    packet.add(field, added)
    packet.add(added_to(field), added)


def _words(keywords: Iterable[Levels]) -> list[str]:
    return [word for levels in keywords for word in levels]


def _deepest(keywords: Sequence[Levels]) -> list[Levels]:
    """Without those that others imply: an ancestor, or a lower word that stands alone."""
    implied: set[Levels] = set()
    for levels in keywords:
        implied.update(levels[:end] for end in range(1, len(levels)))
        implied.update((word,) for word in levels[1:])
    return [levels for levels in keywords if levels not in implied]
