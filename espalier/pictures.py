"""The one decoder of pictures."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from espalier.errors import UserError
from espalier.folders import files_below
from espalier.records import Record

SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".bmp",
    ".webp",
    ".avif",
    ".gif",
    ".tif",
    ".tiff",
    ".ppm",
    ".pgm",
    ".heic",
)
MAX_PIXELS = 150_000_000
# What makes each EXIF orientation upright. From 5 on, width and height swap.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_DECODING_ERRORS = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # `MAX_PIXELS` is the limit


class Picture(NamedTuple):
    pixels: np.ndarray  # (H, W, 3) RGB bytes, possibly fewer than `size` says
    size: tuple[int, int]  # width and height of the upright file: the frame that boxes are in
    tags: Sequence[str] = ()  # that it already has


def is_picture(name: str) -> bool:
    return name.lower().endswith(SUFFIXES) and not name.startswith(".")


def find_pictures(source: str) -> list[Path]:
    """The pictures that a file name, a folder (at any depth) or a glob pattern stands for."""
    path = Path(source).expanduser()
    if path.is_file():
        return [path]
    folder = next(filter(Path.is_dir, (path, *path.parents)))
    pattern = Path("**") if folder == path else path.relative_to(folder)
    files = files_below(folder, depth=None if "**" in pattern.parts else len(pattern.parts))
    found = sorted(folder / file for file in map(Path, files) if is_picture(file.name) and file.full_match(pattern))
    if not found:
        raise UserError(f"source={source} matches no picture. Name a file, a folder or a pattern like 'photos/*.jpg'.")
    return found


def read_picture(path: Path, needed_side: int | None = None) -> Picture:
    """Decode a picture upright, as RGB. It may be shrunk, quickly and without aliasing, down to `needed_side`."""
    try:
        with Image.open(path) as file:
            size = file.size
            if needed_side:
                file.draft("RGB", (needed_side, needed_side))
            return picture_of(file, needed_side, size)
    except _DECODING_ERRORS as error:
        reason = getattr(error, "strerror", None) or error
        raise UserError(f"Cannot read the picture {path}: {reason}. Replace it or leave it out.") from error


def picture_of(image: Image.Image, needed_side: int | None = None, size: tuple[int, int] | None = None) -> Picture:
    """`size` is the file's, if the image is being decoded smaller."""
    width, height = size or image.size
    if width * height > MAX_PIXELS:
        raise ValueError(f"it has more than {MAX_PIXELS:,} pixels")
    orientation, image = _orientation(image), _as_rgb(image)
    if orientation in _TURNS:
        image = image.transpose(_TURNS[orientation])
        width, height = (height, width) if orientation >= 5 else (width, height)
    if needed_side and min(image.size) >= 2 * needed_side:
        image = image.reduce(min(image.size) // needed_side)
    return Picture(np.asarray(image), (width, height))


def picture_size(path: Path) -> tuple[int, int] | None:
    """Upright, from the header alone. None if that cannot be read."""
    try:
        with Image.open(path) as file:
            if file.width * file.height > MAX_PIXELS:
                return None
            return file.size[::-1] if _orientation(file) in range(5, 9) else file.size
    except _DECODING_ERRORS:
        return None


def _orientation(file: Image.Image) -> int:
    """Pillow turns a TIFF itself. Its exif_transpose also rewrites the tags, and fails on odd ones."""
    return 1 if file.format == "TIFF" else file.getexif().get(ExifTags.Base.Orientation, 1)


def record_size(root: Path, record: Record) -> tuple[int, int]:
    """The picture's, which must be the annotation's."""
    size = picture_size(root / record.file)
    return size if size and record.size in (size, (0, 0)) else read_record_picture(root, record, 1).size


def read_record_picture(root: Path, record: Record, needed_side: int | None = None) -> Picture:
    picture = read_picture(root / record.file, needed_side)
    if all(record.size) and record.size != picture.size:
        raise UserError(
            "{} is {} x {} when upright, but its annotation says {} x {}. ".format(
                root / record.file, *picture.size, *record.size
            )
            + "Its boxes would be misplaced: was it resized, or labelled without its EXIF rotation?"
        )
    return picture


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # 16 bits, which Pillow would clip at 255
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
