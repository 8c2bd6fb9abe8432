"""Finding a data set from `data.root`."""

from collections.abc import Callable
from pathlib import Path

from espalier.errors import UserError, some_of


def named_folder(key: str, path: str | None) -> Path | None:
    if path is None:
        return None
    if not Path(path).is_dir():
        raise UserError(f"{key}={path} is not a folder.")
    return Path(path)


def find_set(root: Path | None, usual_name: str, is_set: Callable[[Path], object], key: str) -> Path | None:
    """`root` itself if it is such a set, else the folder in it that is."""
    if root is None or is_set(root):
        return root
    found = []
    for folder in sorted(root.iterdir()):
        try:
            if folder.is_dir() and is_set(folder):
                found.append(folder)
        except PermissionError:  # a shared disk holds other people's sets too
            continue
    found = [folder for folder in found if folder.name.lower() == usual_name] or found
    if len(found) > 1:
        raise UserError(f"{root} holds several such sets: {some_of(path.name for path in found)}. Choose with {key}=.")
    return found[0] if found else None
