"""Images with one label each, in a folder for each class."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from espalier.errors import UserError, some_of
from espalier.io.cache import file_stamp
from espalier.io.console import progress
from espalier.io.folders import user_entries
from espalier.loading.indexing import indexed
from espalier.records import Record, Records
from espalier.vision.image_index import images_below, is_data_folder

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
LAYOUT_NAMES = {"images", "jpegimages", "annotations", "labels"}
MANY_CLASSES = 500  # from here on, listing a set takes long enough to cache it on any file system


def subfolders(folder: Path) -> list[Path]:
    return sorted(Path(entry) for entry in user_entries(folder) if entry.is_dir())


def read_class_folders(folder: Path, classes: Sequence[Path] | None = None) -> Records:
    """`classes` are the folders in `folder` to read. By default, all."""
    classes = subfolders(folder) if classes is None else classes
    _refuse_other_layouts(folder, classes)

    def records() -> Iterator[Record]:
        for class_folder in progress(classes, f"Listing {folder}", unit="class"):
            labels = (class_folder.name,)
            for file in images_below(class_folder):
                yield Record(f"{class_folder.name}/{file}", (), labels)

    if (stamps := _stamps(folder, classes)) is None:
        packed = Records.pack(folder, records())
    else:
        packed = indexed(folder, stamps, lambda: (Records.pack(folder, records()), None))[0]
    if not len(packed):
        raise UserError(f"{folder} holds no images in class folders, such as {folder / 'n02084071' / 'a.jpg'}.")
    return packed


def _stamps(folder: Path, classes: Sequence[Path]) -> list[object] | None:
    """What changes when an image enters or leaves a class. None if the classes have folders of their own inside."""
    stamps: list[object] = [[place.name, file_stamp(place)] for place in classes]
    if all(place.stat().st_nlink == 2 for place in classes):  # one for its name, one for `.`, one for each subfolder
        return stamps
    if len(classes) < MANY_CLASSES:
        return None

    def look() -> tuple[Records, bool]:  # btrfs and many network disks do not count links
        return Records.pack(folder, []), not any(map(subfolders, classes))

    is_flat = indexed(folder, ["is flat", stamps], look)[1]
    return stamps if is_flat else None


def _refuse_other_layouts(folder: Path, classes: Sequence[Path]) -> None:
    """One class may be called train. Several such names, or none besides, are the parts of a set of another kind."""
    odd = [place for place in classes if place.name.lower() in SPLIT_NAMES.keys() | LAYOUT_NAMES]
    odd = list(filter(is_data_folder, odd))
    if len(odd) > 1 or (odd and not any(is_data_folder(place) for place in classes if place not in odd)):
        raise UserError(
            f"{folder} has images in {some_of(place.name for place in odd)}, and those are not names of classes. "
            f"Put the images into a folder for each class, as in {odd[0] / 'dog' / 'a.jpg'}."
        )
