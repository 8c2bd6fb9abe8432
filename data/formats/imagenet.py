"""Finding the splits of a label-only set: class folders, or ImageNet as Kaggle or its authors give it."""

from pathlib import Path

from espalier.errors import UserError, some_of
from espalier.io.cache import Cache
from espalier.io.findings import note
from espalier.io.folders import user_entries
from espalier.records import Records
from espalier.vision.image_index import is_data_folder
from espalier.vision.images import is_image

from ..reading.locate import subfolders
from ..reading.parts import Parts
from .class_folders import SPLIT_OF_FOLDER, read_class_folders
from .imagenet_archives import WORDNET_ID, class_archives, read_official_train
from .imagenet_validation import KAGGLE_SOLUTION, read_validation

KAGGLE_IMAGES = Path("ILSVRC/Data/CLS-LOC")
OFFICIAL_TRAIN = ("winter21_whole", "fall11_whole", "ILSVRC2012_img_train")  # the full release comes first
OFFICIAL_VAL = "ILSVRC2012_img_val"


def is_imagenet(folder: Path) -> bool:
    if any((folder / place).is_dir() for place in (KAGGLE_IMAGES, *OFFICIAL_TRAIN)) or class_archives(folder):
        return True
    return folder.name.lower().startswith(("imagenet", "ilsvrc")) or folder.name in OFFICIAL_TRAIN


def has_class_folders(folder: Path) -> bool:
    """A folder of several data sets has its images further down, and must not pass for classes."""
    train_folder = _split_folders(folder).get("train", folder)
    classes = list(filter(is_data_folder, subfolders(train_folder)))
    return len(classes) > 1 and all(map(_images_in, classes))


def read_imagenet_folder(named_folder: Path, cache: Cache | None = None) -> Parts:
    """The training set, and `val` and `test` if their labels are there. `cache` keeps the listings of class folders."""
    top = _top_folder(named_folder)
    image_root = top / KAGGLE_IMAGES if (top / KAGGLE_IMAGES).is_dir() else top
    split_folders = _split_folders(image_root)
    train_folder = _official_train_folder(top, named_folder) or split_folders.get("train", image_root)

    if _has_official_names(train_folder):
        train = read_official_train(train_folder, cache) or read_class_folders(train_folder, cache)
    else:
        train = read_class_folders(train_folder, cache)
        if train_folder == image_root:
            return Parts(train)
        if train_folder.parent == image_root:
            _note_other_folders(image_root, split_folders)
    return Parts(train, _read_val(top, split_folders.get("val"), cache), _read_test(split_folders.get("test"), cache))


def _top_folder(named_folder: Path) -> Path:
    """Users also name a folder inside a set, from where the labels of its validation images cannot be seen."""
    if named_folder.name in OFFICIAL_TRAIN:
        return named_folder.parent
    for parent in named_folder.parents[: len(KAGGLE_IMAGES.parts)]:
        if (parent / KAGGLE_IMAGES).is_relative_to(named_folder) and (parent / KAGGLE_IMAGES).is_dir():
            return parent
    return named_folder


def _official_train_folder(top: Path, named_folder: Path) -> Path | None:
    if named_folder.name in OFFICIAL_TRAIN:
        return named_folder
    folders = [top / name for name in OFFICIAL_TRAIN if (top / name).is_dir()]
    if len(folders) > 1:
        note(f"Training takes {folders[0]}. For {folders[1].name} instead, name it as data.labels.")
    return folders[0] if folders else None


def _split_folders(folder: Path) -> dict[str, Path]:
    """ImageNet has a class "train" too, but only a split has classes inside."""
    candidates = [place for place in subfolders(folder) if place.name.lower() in SPLIT_OF_FOLDER]
    splits = {SPLIT_OF_FOLDER[place.name.lower()]: place for place in candidates}
    if len(splits) < len(candidates):
        names = some_of(place.name for place in candidates)
        raise UserError(f"{folder} has several folders for one split: {names}. Join them.")
    if "train" in splits and not (subfolders(splits["train"]) or _has_official_names(splits["train"])):
        return {}
    return splits


def _note_other_folders(image_root: Path, split_folders: dict[str, Path]) -> None:
    others = [place for place in subfolders(image_root) if place not in split_folders.values()]
    if names := [place.name for place in others if is_data_folder(place)]:
        note(f"{image_root} also has images in {some_of(names)}, which is no split and is not used.")


def _has_official_names(folder: Path) -> bool:
    """Whether the classes are named by WordNet ids, with nothing beside them but the rest of ImageNet."""
    entries = list(user_entries(folder))
    folder_names = [entry.name for entry in entries if entry.is_dir()]
    if not all(WORDNET_ID.fullmatch(name) or name.startswith("ILSVRC") or name == "val" for name in folder_names):
        return False
    return any(WORDNET_ID.match(entry.name) for entry in entries)


def _read_val(top: Path, val_folder: Path | None, cache: Cache | None) -> Records | None:
    for folder in (top / OFFICIAL_VAL, val_folder):
        if folder is None or not folder.is_dir():
            continue
        if not (top / KAGGLE_SOLUTION).is_file() and any(map(is_data_folder, subfolders(folder))):
            return read_class_folders(folder, cache)
        if is_data_folder(folder):
            return read_validation(top, folder, _images_in(folder))
    loose_images = [name for name in _images_in(top) if name.startswith("ILSVRC2012_val_")]
    return read_validation(top, top, loose_images) if loose_images else None


def _read_test(folder: Path | None, cache: Cache | None) -> Records | None:
    if folder is None:
        return None
    if not subfolders(folder):
        note(f"The images in {folder} are not in class folders, so they have no labels and are not used.")
        return None
    return read_class_folders(folder, cache)


def _images_in(folder: Path) -> list[str]:
    return sorted(entry.name for entry in user_entries(folder) if is_image(entry.name))
