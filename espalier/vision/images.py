"""The one decoder of images."""

import struct
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import pi_heif
from PIL import ExifTags, Image, UnidentifiedImageError

from espalier.errors import UserError, some_of
from espalier.io.findings import note
from espalier.io.folders import files_below
from espalier.records import Record
from espalier.vision.bit_depths import as_bytes, has_deep_colour, read_deep_colour
from espalier.vision.truncated_jpegs import completed_jpeg

SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".jpe",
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
    ".heif",
    ".hif",
)
VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".mts", ".wmv", ".3gp")
RAW_SUFFIXES = (".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".rw2", ".raf", ".pef")
MAX_PIXELS = 150_000_000
# The turn that makes an image upright, by its EXIF orientation.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_UPRIGHT = 1
_SIDEWAYS = (5, 6, 7, 8)  # the orientations that swap width and height
DECODING_ERRORS = (
    OSError,
    ValueError,
    SyntaxError,
    EOFError,
    RuntimeError,
    struct.error,
    Image.DecompressionBombError,
)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # `MAX_PIXELS` is the limit
warnings.filterwarnings("ignore", "Corrupt EXIF data")
pi_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)


class DecodedImage(NamedTuple):
    pixels: np.ndarray  # (H, W, 3) RGB bytes. They may have been shrunk, and so be fewer than `size` says
    size: tuple[int, int]  # width and height of the upright file. Boxes are measured in these pixels
    tags: Sequence[str] = ()  # that the image already has


def is_image(name: str) -> bool:
    """Judged by the file's name alone."""
    return name.lower().endswith(SUFFIXES) and not name.startswith(".")


def find_images(source: str, key: str = "source") -> list[Path]:
    """The images that a file name, a folder (at any depth) or a glob pattern stands for, sorted."""
    path = Path(source).expanduser()
    if path.is_file():
        return [path]
    files = _matching_files(path)
    images = [file for file in files if is_image(file.name)]
    unreadable = [file for file in files if _conversion_advice(file.name)]
    if unreadable and not images:
        raise UserError(f"{key}={source} matches no image. {unreadable[0]} {_conversion_advice(unreadable[0].name)}")
    if not images:
        raise UserError(f"{key}={source} matches no image. Name a file, a folder or a pattern like 'photos/*.jpg'.")
    if unreadable:
        note(f"Videos and raw camera files are not read: {some_of(map(str, unreadable), 3)}.")
    return images


def _matching_files(path: Path) -> list[Path]:
    """The files of a folder or a pattern. The folders at its front that exist are taken literally, even `in [1]`."""
    folder = next(folder for folder in (path, *path.parents) if folder.is_dir())
    pattern = Path("**") if folder == path else path.relative_to(folder)
    depth = None if "**" in pattern.parts else len(pattern.parts)
    files = map(Path, files_below(folder, depth))
    return sorted(folder / file for file in files if file.full_match(pattern))


def _conversion_advice(name: str) -> str:
    """For a file that users may take for an image: the rest of a sentence that starts with its name. Else nothing."""
    if name.lower().endswith(VIDEO_SUFFIXES):
        return "is a video, and only still images are read. Extract its frames: ffmpeg -i VIDEO frame_%06d.jpg"
    if name.lower().endswith(RAW_SUFFIXES):  # Pillow would read the small preview inside some of them
        return "is a raw camera file. Export it as JPEG or TIFF."
    return ""


def read_image(source: Path | BinaryIO, needed_side: int | None = None) -> DecodedImage:
    """Decode an image upright, as RGB. Raises a `UserError` that names the file if it cannot.

    Args:
        source: A file's path, or an open file.
        needed_side: If it is given, a large image may be shrunk, quickly and without aliasing. Its shorter side stays
            at least this long.
    """
    name = str(source if isinstance(source, Path) else getattr(source, "name", "in memory"))
    if advice := _conversion_advice(name):
        raise UserError(f"{name} {advice}")
    try:
        if not isinstance(source, Path):
            return _decode(source, needed_side)
        with source.open("rb") as stream:
            return _decode(stream, needed_side)
    except UnidentifiedImageError as error:
        raise UserError(f"Cannot read the image {name}: it is empty, damaged or no image file.") from error
    except DECODING_ERRORS as error:
        reason = getattr(error, "strerror", None) or str(error).strip()
        raise UserError(f"Cannot read the image {name}: {reason}. Replace it or leave it out.") from error


def _decode(stream: BinaryIO, needed_side: int | None, may_be_truncated: bool = True) -> DecodedImage:
    with Image.open(stream) as file:
        size = file.size
        _check_size(size)
        if has_deep_colour(file):
            return _upright(read_deep_colour(stream), _orientation(file), size, needed_side)
        if needed_side:
            file.draft("RGB", (needed_side, needed_side))  # a JPEG is then decoded at 1/2, 1/4 or 1/8 of its size
        try:
            file.load()
        except OSError as error:
            is_truncated_jpeg = file.format in ("JPEG", "MPO") and "truncated" in str(error)
            if not (is_truncated_jpeg and may_be_truncated):
                raise
            stream.seek(0)
            return _decode(completed_jpeg(stream.read()), needed_side, may_be_truncated=False)
        return _upright(file, _orientation(file), size, needed_side)


def decoded_from_pil(image: Image.Image, needed_side: int | None = None) -> DecodedImage:
    """Like `read_image`, for an image that Pillow has opened."""
    _check_size(image.size)
    return _upright(image, _orientation(image), image.size, needed_side)


def _check_size(size: tuple[int, int]) -> None:
    if size[0] * size[1] > MAX_PIXELS:
        raise ValueError(f"it has more than {MAX_PIXELS:,} pixels")


def _upright(image: Image.Image, orientation: int, size: tuple[int, int], needed_side: int | None) -> DecodedImage:
    """Convert, turn and shrink an image. `size` is the file's: the image may have been decoded smaller."""
    image = _as_rgb(image)
    if orientation in _TURNS:
        image = image.transpose(_TURNS[orientation])
    if needed_side and min(image.size) >= 2 * needed_side:
        image = image.reduce(min(image.size) // needed_side)
    return DecodedImage(np.asarray(image), _upright_size(size, orientation))


def _upright_size(size: tuple[int, int], orientation: int) -> tuple[int, int]:
    return size[::-1] if orientation in _SIDEWAYS else size


def image_size(path: Path | BinaryIO) -> tuple[int, int] | None:
    """The width and height of the upright image, from the header alone. None if that cannot be read."""
    try:
        with Image.open(path) as file:
            _check_size(file.size)
            return _upright_size(file.size, _orientation(file))
    except DECODING_ERRORS:
        return None


def _orientation(file: Image.Image) -> int:
    """The EXIF orientation. Pillow's `exif_transpose` is not used: it rewrites the tags, and fails on odd ones."""
    if file.format == "TIFF":  # Pillow has turned it already
        return _UPRIGHT
    try:
        return file.getexif().get(ExifTags.Base.Orientation, _UPRIGHT)
    except DECODING_ERRORS:  # damaged EXIF says nothing about the pixels
        return _UPRIGHT


def record_size(root: Path, record: Record) -> tuple[int, int]:
    """The width and height of a record's image. It raises the errors of `read_record_image`, but is faster."""
    size = image_size(root / record.file)
    if size and record.size in (size, (0, 0)):
        return size
    return read_record_image(root, record, needed_side=1).size  # which says what is wrong


def read_record_image(root: Path, record: Record, needed_side: int | None = None) -> DecodedImage:
    """Like `read_image`, but an image that has another size than its annotation states is refused."""
    path = root / record.file
    image = read_image(path, needed_side)
    if all(record.size) and record.size != image.size:
        width, height = image.size
        stated_width, stated_height = record.size
        raise UserError(
            f"{path} is {width} x {height} when upright, but its annotation says {stated_width} x {stated_height}. "
            "Its boxes would be misplaced: was it resized, or labelled without its EXIF rotation?"
        )
    return image


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255
        image = Image.fromarray(as_bytes(np.asarray(image)))
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(background, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
