"""The table of `predict tags=`."""

from collections.abc import Collection, Sequence
from pathlib import Path

from espalier.errors import UserError, some_of
from espalier.io.console import say
from espalier.loading.tag_tables import read_tag_table
from espalier.vision.image_index import ImageIndex


def tags_in_table(
    table: Path, paths: Sequence[Path], known: Collection[str]
) -> tuple[dict[Path, list[str]], list[str]]:
    """The tags of those images that the table names, and all tags in it. `known` are the model's plain tags."""
    path_of_file = {str(path.absolute()): path for path in paths}
    index = ImageIndex(path_of_file)
    tags_by_name = read_tag_table(table.expanduser(), index, known)
    file_of_name = index.find_all(tags_by_name, table)

    tags_by_path: dict[Path, list[str]] = {}
    unmatched_names = []
    for name, tags in tags_by_name.items():
        if file := file_of_name[name]:
            tags_by_path.setdefault(path_of_file[file], []).extend(tags)
        else:
            unmatched_names.append(name)
    if not tags_by_path:
        raise UserError(f"{table} names none of the images of the source. It has {some_of(unmatched_names)}.")
    if unmatched_names:
        say(f"{table} also names images that are not in the source: {some_of(unmatched_names)}.")
    return tags_by_path, [tag for tags in tags_by_name.values() for tag in tags]
