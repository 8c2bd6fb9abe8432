"""Listing a user's folders, without what Espalier and other programs have left in them."""

import fnmatch
import json
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

from espalier.io.console import say

MARKER = ".espalier"  # in every folder that a command wrote to: {"outputs": {name: command}}

# Thumbnails, previews, snapshots and waste baskets of other programs. They hold copies of the images beside them.
_HELPER_NAMES = (
    "__MACOSX",
    "__pycache__",
    "@eaDir",  # Synology
    "#recycle",
    "#snapshot",
    "@Recycle",  # QNAP
    "@Recently-Snapshot",
    "@__thumb",
    "$RECYCLE.BIN",  # Windows
    "RECYCLER",
    "System Volume Information",
    "lost+found",
    "*.lrdata",  # Lightroom
    "*.lrcat-data",
    "*.photoslibrary",  # Apple Photos
    "CaptureOne",
)
_HELPER_NAME = re.compile("|".join(map(fnmatch.translate, _HELPER_NAMES)), re.IGNORECASE)
# Folders of any name, known by what they hold.
_HELPER_CONTENTS = (
    ("pyvenv.cfg",),  # a virtual environment
    ("CACHEDIR.TAG",),
    ("args.yaml", "weights"),  # a run of Ultralytics
)
# The output folders of releases that wrote no marker.
_UNMARKED_OUTPUTS = (
    ("config.yaml", "checkpoints"),
    ("config.yaml", "report.html"),
    ("config.yaml", "metrics.json"),
    ("predictions.json", "pictures"),
    ("problems.csv", "report.html"),
)


def user_entries(folder: Path) -> Iterator[os.DirEntry[str]]:
    """The files and folders directly in `folder` that may be data, in no particular order."""
    outputs = read_marker(folder)
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name in outputs:
                continue
            if _is_folder(entry) and _is_helper_folder(Path(entry)):
                continue
            yield entry


def is_user_folder(folder: Path) -> bool:
    """Whether `user_entries` of its parent would list this folder."""
    if folder.name.startswith(".") or folder.name in read_marker(folder.parent):
        return False
    return os.path.isdir(folder) and not _is_helper_folder(folder)


def files_below(top: Path, depth: int | None = None) -> Iterator[str]:
    """The user's files in a folder and its subfolders, in no particular order.

    Links are followed. A folder that can be reached in several ways is listed once, under its own name if it has one.

    Args:
        top: The folder. The paths are relative to it.
        depth: The most parts that a path may have. With 1, no subfolder is entered.
    """
    if not top.is_dir():
        return
    real_top = top.resolve()
    visited: set[Path] = set()
    waiting = deque([("", real_top)])  # each folder's path from `top`, and its path without links
    while waiting:
        prefix, real_folder = waiting.popleft()
        leads_back_up = bool(prefix) and real_top.is_relative_to(real_folder)
        if real_folder in visited or leads_back_up:
            continue
        visited.add(real_folder)

        subfolders = []
        try:
            for entry in user_entries(real_folder):
                if _is_folder(entry):
                    subfolders.append(entry)
                else:
                    yield prefix + entry.name
        except OSError as error:
            say(f"Cannot look into {top / prefix}: {error.strerror}. Its files are left out.")

        folder_depth = prefix.count("/") + 1
        if depth is not None and folder_depth >= depth:
            continue
        for entry in sorted(subfolders, key=lambda entry: entry.name):
            if entry.is_symlink():  # waits until all real folders have had their turn
                waiting.append((f"{prefix}{entry.name}/", Path(entry).resolve()))
            else:
                waiting.appendleft((f"{prefix}{entry.name}/", Path(entry)))


def read_marker(folder: Path) -> dict[str, str | None]:
    """The names that Espalier wrote in `folder`, each with its command if that is known.

    The user's own files may lie beside them.
    """
    try:
        outputs = json.loads((folder / MARKER).read_bytes())["outputs"]
        return outputs if isinstance(outputs, dict) else dict.fromkeys(outputs)
    except OSError, ValueError, KeyError, TypeError:
        return {}


def _is_folder(entry: os.DirEntry[str]) -> bool:
    # `entry.is_dir()` raises on a link that leads to itself.
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()


def _is_helper_folder(folder: Path) -> bool:
    """Whether a program made this folder for its own use."""

    def holds_all(names: tuple[str, ...]) -> bool:
        return all(os.path.exists(f"{folder}/{name}") for name in names)

    if _HELPER_NAME.match(folder.name) or any(map(holds_all, _HELPER_CONTENTS)):
        return True
    looks_like_output = any(map(holds_all, _UNMARKED_OUTPUTS))
    return looks_like_output and not holds_all((MARKER,))  # a marker says which entries are ours, so the rest count


def common_folder(files: Iterable[Path]) -> Path:
    """The deepest folder that all these files lie below."""
    return Path(os.path.commonpath({os.path.dirname(os.path.abspath(file)) for file in files}))
