"""Keeping count of what a reader of boxes skipped, changed or did not use, so that the user is told."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from espalier.errors import some_of
from espalier.io.findings import UnusableRows, note

IGNORE_FLAGS = ("difficult", "ignore", "iscrowd")  # an object with one of these is neither trained on nor scored
_PREDICTED = "so they seem to be a detector's guesses. All of them are taken as true"
_ROTATED = "whose unit and pivot are not known. They are read as upright boxes"
_SUSPICIOUS_KEYS = {"score": _PREDICTED, "confidence": _PREDICTED, "angle": _ROTATED, "theta": _ROTATED}


class ObjectLog:
    """What a reader has to say of the objects in one input, which is a file or a folder."""

    def __init__(self, source: Path) -> None:
        self.source = source
        self.object_count = 0
        self.odd_objects = UnusableRows(f"objects in {source}")
        self.unused_keys: Counter[str] = Counter()  # keys, attributes and elements that hold something
        self.converted: Counter[str] = Counter()  # shapes that became boxes, by their plural, such as "polygons"

    @contextmanager
    def reading_object(self, file: Path, image: str) -> Iterator[None]:
        """Around the reading of one object, which is left out and counted if it is malformed."""
        self.object_count += 1
        try:
            yield
        except (LookupError, TypeError, ValueError, OverflowError) as error:
            self.odd_objects.add(f"{file}, an object of {image}: {cause_of(error)}.")

    def add_unused(self, key: str, value: object = True) -> None:
        """Count a key that is not read, unless its value is a tool's way to say that there is none."""
        if value and str(value).strip().lower() not in ("", "0", "0.0", "false", "unspecified"):
            self.unused_keys[key] += 1

    def report(self) -> None:
        """Tell the user, or refuse the input if too many objects were malformed."""
        self.odd_objects.settle(self.object_count)
        for shapes, count in self.converted.items():
            note(f"{self.source}: {count:,} {shapes} are read as the upright boxes round them.")
        for key, count in self.unused_keys.items():
            if suspicion := _SUSPICIOUS_KEYS.get(key.lower()):
                warn(f"{self.source}: {count:,} objects have a value for '{key}', {suspicion}.")
        if harmless := sorted(key for key in self.unused_keys if key.lower() not in _SUSPICIOUS_KEYS):
            note(f"{self.source} also has {some_of(harmless, 12)}, which Espalier does not use.")


def warn(problem: str) -> None:
    """Training goes on, and `check` counts it as a problem."""
    note(problem, [problem])


def cause_of(error: Exception) -> str:
    """Why an entry of a file could not be read, as the end of a sentence."""
    return f"it has no {error}" if isinstance(error, KeyError) else str(error)


def is_flagged(value: object) -> bool:
    """Whether one of the `IGNORE_FLAGS` is set, in any of the spellings that tools use."""
    return bool(value) and str(value).strip().lower() in ("1", "1.0", "true", "yes")
