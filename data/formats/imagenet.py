"""Finding the splits of a set with one label an image: class folders, or ImageNet as Kaggle or its authors give it."""

from pathlib import Path

from espalier.errors import UserError, some_of
from espalier.io.cache import Cache
from espalier.io.findings import note
from espalier.io.folders import user_entries
from espalier.records import Records
from espalier.vision.image_index import is_data_folder
from espalier.vision.images import is_image

from .class_folders import SPLIT_NAMES, read_class_folders, subfolders
from .imagenet_archives import WORDNET_ID, class_archives, read_official_train
from .imagenet_validation import KAGGLE_SOLUTION, read_validation

KAGGLE_IMAGES = Path("ILSVRC/Data/CLS-LOC")
OFFICIAL_TRAIN = ("winter21_whole", "fall11_whole", "ILSVRC2012_img_train")  # the full release comes first
OFFICIAL_VAL = "ILSVRC2012_img_val"
Parts = tuple[Records, Records | None, Records | None]


def is_imagenet(folder: Path) -> bool:
    if any((folder / place).is_dir() for place in (KAGGLE_IMAGES, *OFFICIAL_TRAIN)) or class_archives(folder):
        return True
    return folder.name.lower().startswith(("imagenet", "ilsvrc")) or folder.name in OFFICIAL_TRAIN


def has_class_folders(folder: Path) -> bool:
    """A folder of several data sets has images further down, and must not pass for classes."""
    places = list(filter(is_data_folder, subfolders(_split_folders(folder).get("train", folder))))
    return len(places) > 1 and all(map(_images_in, places))


def read_imagenet_folder(named: Path, cache: Cache | None = None) -> Parts:
    """The training set, and `val` and `test` if their labels are there."""
    cache, folder = cache or Cache(), _top_folder(named)
    images = folder / KAGGLE_IMAGES if (folder / KAGGLE_IMAGES).is_dir() else folder
    splits = _split_folders(images)
    official = [folder / name for name in OFFICIAL_TRAIN if (folder / name).is_dir()]
    if named.name in OFFICIAL_TRAIN:
        official = [named]
    train_folder = official[0] if official else splits.get("train", images)
    if len(official) > 1:
        note(f"Training takes {train_folder}. For {official[1].name} instead, name it as data.labels.")

    is_official = _has_official_names(train_folder)
    train = read_official_train(train_folder, cache) if is_official else None
    train = train or read_class_folders(train_folder)
    if train_folder == images and not is_official:
        return train, None, None
    if not is_official and train_folder.parent == images:
        others = [place.name for place in subfolders(images) if place not in splits.values() and is_data_folder(place)]
        if others:
            note(f"{images} also has images in {some_of(others)}, which is no split and is not used.")
    return train, _read_val(folder, splits.get("val")), _read_test(splits.get("test"))


def _top_folder(named: Path) -> Path:
    """Users also name a folder inside a set, from where the labels of its validation images cannot be seen."""
    if named.name in OFFICIAL_TRAIN:
        return named.parent
    for above in named.parents[: len(KAGGLE_IMAGES.parts)]:
        if (above / KAGGLE_IMAGES).is_relative_to(named) and (above / KAGGLE_IMAGES).is_dir():
            return above
    return named


def _split_folders(folder: Path) -> dict[str, Path]:
    """ImageNet has a class "train" too, but only a split has classes inside."""
    named = [place for place in subfolders(folder) if place.name.lower() in SPLIT_NAMES]
    splits = {SPLIT_NAMES[place.name.lower()]: place for place in named}
    if len(splits) < len(named):
        raise UserError(f"{folder} has several folders for one split: {some_of(one.name for one in named)}. Join them.")
    if "train" in splits and not (subfolders(splits["train"]) or _has_official_names(splits["train"])):
        return {}
    return splits


def _has_official_names(folder: Path) -> bool:
    """Classes that are named by WordNet ids, with nothing beside them but the rest of ImageNet."""
    entries = list(user_entries(folder))
    folders = [entry.name for entry in entries if entry.is_dir()]
    if not all(WORDNET_ID.fullmatch(name) or name.startswith("ILSVRC") or name == "val" for name in folders):
        return False
    return any(WORDNET_ID.match(entry.name) for entry in entries)


def _read_val(folder: Path, named: Path | None) -> Records | None:
    for place in filter(None, (folder / OFFICIAL_VAL, named)):
        if not place.is_dir():
            continue
        if not (folder / KAGGLE_SOLUTION).is_file() and any(map(is_data_folder, subfolders(place))):
            return read_class_folders(place)
        if is_data_folder(place):
            return read_validation(folder, place, _images_in(place))
    loose = [name for name in _images_in(folder) if name.startswith("ILSVRC2012_val_")]
    return read_validation(folder, folder, loose) if loose else None


def _read_test(place: Path | None) -> Records | None:
    if place and subfolders(place):
        return read_class_folders(place)
    if place:
        note(f"The images in {place} are not in class folders, so they have no labels and are not used.")
    return None


def _images_in(folder: Path) -> list[str]:
    return sorted(entry.name for entry in user_entries(folder) if is_image(entry.name))
