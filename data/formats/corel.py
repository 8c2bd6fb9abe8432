"""Corel5k's labels in the three forms in circulation: MATLAB matrices, INRIA's `.hvecs`, and JSON."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy import io, sparse

from espalier.errors import UserError
from espalier.io.files import read_json, read_lines
from espalier.records import Record, Records
from espalier.vision.image_index import ImageIndex, images_below

LAYOUT = "corel5k_train_annot.mat, corel5k_train_annot.hvecs or train.json"
WORD_FILES = ("corel5k_words.txt", "corel5k_dictionary.txt")
PEEKED_BYTES = 1_000_000

type TaggedImages = list[tuple[str, list[str]]]  # each image's name and tags


def is_corel(folder: Path) -> bool:
    file = _label_file(folder, "train")
    if file and file.suffix == ".json":  # COCO sets have a train.json too
        with file.open("rb") as stream:
            return b'"image_name"' in stream.read(PEEKED_BYTES)
    return bool(file) or (folder / "corel5k_train_list.txt").is_file()


def read_corel(folder: Path, labels: Path) -> tuple[Records, Records]:
    """Training and test images. They lie anywhere below `folder`; lists and words lie there or with the labels."""
    index = ImageIndex(images_below(folder))

    def records(split: str) -> Iterator[Record]:
        if (file := _label_file(labels, split)) is None:
            raise UserError(f"{labels} has no Corel5k labels: no {LAYOUT.replace('train', split)}.")
        tagged = _read_json(file) if file.suffix == ".json" else _read_matrix(file, split, folder)
        images = index.find_all((name for name, _ in tagged), file)
        for name, tags in tagged:
            yield Record(images[name] or name, labels=tuple(tags))

    return Records.pack(folder, records("train")), Records.pack(folder, records("test"))


def _label_file(folder: Path, split: str) -> Path | None:
    names = (f"corel5k_{split}_annot.mat", f"corel5k_{split}_annot.hvecs", f"{split}.json")
    return next((folder / name for name in names if (folder / name).is_file()), None)


def _read_json(file: Path) -> TaggedImages:
    try:
        tagged = [(str(sample["image_name"]), sample["image_labels"]) for sample in read_json(file)["samples"]]
        if all(_is_list_of_text(tags) for _, tags in tagged):
            return tagged
    except KeyError, TypeError:
        pass
    raise UserError(f'{file} should be like {{"samples": [{{"image_name": "1.jpeg", "image_labels": ["sky"]}}]}}.')


def _is_list_of_text(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _read_matrix(file: Path, split: str, folder: Path) -> TaggedImages:
    """A table of 0 and 1, with a row for each image of a list and a column for each word of another."""

    def read_list(*file_names: str) -> list[str]:
        candidates = [place / name for place in (file.parent, folder) for name in file_names]
        list_file = next(filter(Path.is_file, candidates), candidates[0])
        return [line for _, line in read_lines(list_file)]

    names = read_list(f"corel5k_{split}_list.txt")
    words = read_list(*WORD_FILES)
    try:
        table = _read_mat(file) if file.suffix == ".mat" else _read_hvecs(file)
    except (OSError, ValueError, IndexError, TypeError, NotImplementedError, io.matlab.MatReadError) as error:
        raise UserError(f"{file} is damaged, or is not a table of tags: {error}.") from error
    if table.shape != (len(names), len(words)):
        raise UserError(
            f"{file} has {table.shape[0]:,} rows of {table.shape[1]:,} tags, "
            f"but the lists beside it have {len(names):,} images and {len(words):,} words."
        )
    tagged = []
    for name, row in zip(names, table, strict=True):
        tagged.append((name, [words[column] for column in np.flatnonzero(row > 0)]))
    return tagged


def _read_mat(file: Path) -> np.ndarray:
    tables = [value for key, value in io.loadmat(file).items() if not key.startswith("__")]
    if len(tables) != 1:
        raise ValueError(f"it holds {len(tables)} variables, not one")
    return sparse.csr_array(tables[0]).toarray()


def _read_hvecs(file: Path) -> np.ndarray:
    """Little-endian uint16. Each row starts with its length."""
    values = np.fromfile(file, "<u2")
    rows = values.reshape(-1, int(values[0]) + 1)
    if (rows[:, 0] != values[0]).any():
        raise ValueError("its rows differ in length")
    return rows[:, 1:]
