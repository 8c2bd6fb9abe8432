"""The one guard on what a command may write: Espalier replaces only what it wrote itself."""

import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from espalier.errors import UserError
from espalier.io.console import is_first_rank
from espalier.io.files import write_json
from espalier.io.folders import MARKER

LOCK = f"{MARKER}.lock"


def refuse_to_replace(*paths: Path, cure: str = "Delete it, or write somewhere else.") -> None:
    for path in paths:
        is_empty_folder = path.is_dir() and not path.is_symlink() and not any(path.iterdir())
        if path.exists(follow_symlinks=False) and not is_empty_folder:
            raise UserError(f"{path} exists already, and would be replaced. {cure}")


def written_by(folder: Path) -> dict[str, str]:
    """The command that wrote each file or folder in `folder`, as far as Espalier did."""
    try:
        return dict(json.loads((folder / MARKER).read_bytes())["outputs"])
    except OSError, ValueError, KeyError, TypeError:
        return {}


@contextmanager
def claiming(folder: Path, command: str, names: Collection[str], replaceable: Collection[str] = ()) -> Iterator[None]:
    """Own `folder` while `command` writes `names` in it. Of those that exist, only the `replaceable` may.

    The folder's marker lists the names, so that no reader takes them for data. Only the first rank writes files.
    """
    if not is_first_rank():
        yield
        return
    with _locked(folder):
        refuse_to_replace(*(folder / name for name in names if name not in replaceable), cure="Choose another run.dir.")
        _mark(folder, written_by(folder) | dict.fromkeys(names, command))
        try:
            yield
        finally:
            with suppress(UserError):  # a full disk must not hide the error that it caused first
                _mark(folder, {name: by for name, by in written_by(folder).items() if (folder / name).exists()})


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The system frees the lock of a process that was killed."""
    lock = FileLock(folder / LOCK)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except Timeout as error:
        raise UserError(f"Another command is writing to {folder}. Wait for it, or choose another run.dir.") from error
    except OSError as error:
        raise UserError(f"Cannot write to the folder {folder}: {error.strerror}. Set run.dir.") from error
    try:
        yield
    finally:
        with suppress(OSError):
            (folder / LOCK).unlink()
        lock.release()


def _mark(folder: Path, outputs: dict[str, str]) -> None:
    if outputs:
        write_json(folder / MARKER, {"outputs": outputs})
    else:
        (folder / MARKER).unlink(missing_ok=True)
