"""Finding the label file of each image of a YOLO set."""

from pathlib import Path
from typing import NamedTuple

from espalier.vision.image_index import ImageIndex
from espalier.vision.images import is_image

from ..reading.locate import entries
from ..reading.split_names import IMAGE_FOLDERS
from .yolo_lines import holds_labels

NAMES_FILES = ("classes.txt", "_darknet.labels", "obj.names", "classes.names")


class LabelFiles(NamedTuple):
    """Those of one folder of images."""

    by_image: dict[str, Path]  # by the name of the image
    unmatched: list[Path]  # files that hold labels, but match no image


def find_label_files(image_folder: Path) -> LabelFiles:
    text_files: dict[str, Path] = {}  # by stem
    for folder in _label_folders(image_folder):
        for file in entries(folder):
            if file.suffix.lower() == ".txt" and file.name.lower() not in NAMES_FILES:
                text_files[file.stem] = file
    stems = {file.name: file.name.rpartition(".")[0] for file in entries(image_folder) if is_image(file.name)}
    by_image = {image: text_files[stem] for image, stem in stems.items() if stem in text_files}

    # The other files may differ from their images in letter case or in Unicode form.
    remaining_images = ImageIndex(image for image in stems if image not in by_image)
    unmatched = []
    for stem in sorted(text_files.keys() - set(stems.values())):
        file = text_files[stem]
        image = remaining_images.find(stem, file)
        if image and image not in by_image:
            by_image[image] = file
        elif holds_labels(file):
            unmatched.append(file)
    return LabelFiles(by_image, unmatched)


def _label_folders(image_folder: Path) -> list[Path]:
    """Where the labels of a folder of images may lie. Of two files for one image, that in the later folder counts."""
    image_folder_names = {name.casefold() for name in IMAGE_FOLDERS}
    parts = image_folder.parts

    def replacing(depth: int, name: str) -> Path:
        return Path(*parts[:depth], name, *parts[depth + 1 :])

    folders = [image_folder / "labels", image_folder]
    for depth in reversed(range(len(parts))):
        if parts[depth].casefold() in image_folder_names:
            folders.insert(0, replacing(depth, "annotations"))
            label_folders = [replacing(depth, "Labels"), replacing(depth, "labels")]
            if any(map(Path.is_dir, label_folders)):
                return folders + label_folders
    return folders
