"""The one guard on what a command may write: Espalier replaces only what it wrote itself."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from espalier.errors import UserError
from espalier.io.console import is_first_rank
from espalier.io.files import write_json
from espalier.io.folders import MARKER, read_marker

LOCK = f"{MARKER}.lock"


def refuse_to_replace(*paths: Path, cure: str = "Delete it, or write somewhere else.") -> None:
    """Raise a `UserError` that ends in `cure` if one of the paths exists. An empty folder does not count."""
    for path in paths:
        is_empty_folder = path.is_dir() and not path.is_symlink() and not any(path.iterdir())
        if path.exists(follow_symlinks=False) and not is_empty_folder:
            raise UserError(f"{path} exists already, and would be replaced. {cure}")


def written_by(folder: Path) -> dict[str, str]:
    """The files and folders that Espalier wrote in `folder`, each with the command that wrote it."""
    return {name: command for name, command in read_marker(folder).items() if command}


@contextmanager
def claiming(folder: Path, command: str, names: Collection[str], replaceable: Collection[str] = ()) -> Iterator[None]:
    """Lock a folder while a command writes in it, and list the outputs in its marker, so that none is taken for data.

    Only the first rank writes files, so on the others this does nothing.

    Args:
        folder: It is made if it is missing.
        command: Such as `train`.
        names: The files and folders that the command may write there.
        replaceable: Those of the names that may exist already. Any other that exists is refused.
    """
    if not is_first_rank():
        yield
        return
    with _locked(folder):
        must_be_new = [folder / name for name in names if name not in replaceable]
        refuse_to_replace(*must_be_new, cure="Choose another run.dir.")
        _write_marker(folder, written_by(folder) | dict.fromkeys(names, command))
        try:
            yield
        finally:
            with suppress(UserError):  # a full disk must not hide the error that it caused first
                _unmark_missing(folder)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Keep other commands out of the folder. The system frees the lock of a process that was killed."""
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


def _unmark_missing(folder: Path) -> None:
    """Give up the names that were claimed but never written, so that the user may use them."""
    existing = {name: command for name, command in written_by(folder).items() if (folder / name).exists()}
    _write_marker(folder, existing)


def _write_marker(folder: Path, outputs: dict[str, str]) -> None:
    if outputs:
        write_json(folder / MARKER, {"outputs": outputs})
    else:
        (folder / MARKER).unlink(missing_ok=True)
