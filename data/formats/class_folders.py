"""Images with one label each, in a folder for each class."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from espalier.errors import UserError, some_of
from espalier.io.cache import Cache, file_stamp
from espalier.io.console import progress
from espalier.loading.indexing import indexed
from espalier.records import Record, Records
from espalier.vision.image_index import images_below, is_data_folder

from ..reading.locate import subfolders

SPLIT_OF_FOLDER = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
LAYOUT_FOLDERS = {"images", "jpegimages", "annotations", "labels", *SPLIT_OF_FOLDER}  # seldom the names of classes
MANY_CLASSES = 500  # from here on, listing a set takes long enough to cache it on any file system


def read_class_folders(folder: Path, cache: Cache | None = None, classes: Sequence[Path] | None = None) -> Records:
    """Each image's label is the name of its folder.

    Args:
        folder: Holds the class folders.
        cache: Keeps the listing until a class folder changes.
        classes: The class folders to read. By default, all.
    """
    if classes is None:
        classes = subfolders(folder)
    _refuse_other_layouts(folder, classes)

    def read() -> tuple[Records, None]:
        return Records.pack(folder, _list_images(folder, classes)), None

    stamps = [[class_folder.name, file_stamp(class_folder)] for class_folder in classes]
    # A folder's stamp changes when an image enters or leaves it, but not when one of its subfolders changes.
    if cache and _are_flat(folder, classes, stamps, cache):
        records, _ = indexed(cache, folder, stamps, read)
    else:
        records, _ = read()
    if not records:
        raise UserError(f"{folder} holds no images in class folders, such as {folder / 'n02084071' / 'a.jpg'}.")
    return records


def _list_images(folder: Path, classes: Sequence[Path]) -> Iterator[Record]:
    for class_folder in progress(classes, f"Listing {folder}", unit="class"):
        labels = (class_folder.name,)
        for image in images_below(class_folder):
            yield Record(f"{class_folder.name}/{image}", (), labels)


def _are_flat(folder: Path, classes: Sequence[Path], stamps: object, cache: Cache) -> bool:
    """Whether the class folders are known to have no subfolders."""
    # A folder has one link for its name, one for `.`, and one for each subfolder.
    if all(class_folder.stat().st_nlink == 2 for class_folder in classes):
        return True
    if len(classes) < MANY_CLASSES:
        return False

    def look_inside() -> tuple[Records, bool]:  # btrfs and many network disks do not count links
        return Records.pack(folder, []), not any(map(subfolders, classes))

    _, are_flat = indexed(cache, folder, ["is flat", stamps], look_inside)
    return are_flat


def _refuse_other_layouts(folder: Path, classes: Sequence[Path]) -> None:
    """One class may be called train. Several such names, or none besides, are the parts of a set of another kind."""
    suspects = [place for place in classes if place.name.lower() in LAYOUT_FOLDERS and is_data_folder(place)]
    if not suspects:
        return
    if len(suspects) > 1 or not any(is_data_folder(place) for place in classes if place not in suspects):
        raise UserError(
            f"{folder} has images in {some_of(place.name for place in suspects)}, and those are not names of classes. "
            f"Put the images into a folder for each class, as in {suspects[0] / 'dog' / 'a.jpg'}."
        )
