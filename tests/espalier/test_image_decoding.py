import io
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFile

from espalier.errors import UserError
from espalier.vision.drawing import CaptionedBox, draw_boxes, fitted
from espalier.vision.images import DecodedImage, find_images, image_size, read_image
from tests.running import FIXTURES

RAMP = np.tile(np.arange(256), (8, 1))
NOISE = Image.fromarray(np.random.default_rng(0).integers(256, size=(240, 320, 3), dtype=np.uint8))


def encoded(image, kind="JPEG", **options):
    content = io.BytesIO()
    image.save(content, kind, **options)
    return content.getvalue()


def decoded(content, **options):
    return read_image(io.BytesIO(content), **options)


def pixels_after_saving(values, kind):
    return decoded(encoded(Image.fromarray(values), kind)).pixels


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        *(((RAMP * (2**bits - 1) // 255).astype(np.uint16), "PNG") for bits in (8, 10, 12, 14, 16)),
        ((RAMP * 16).astype(">u2"), "TIFF"),
        ((RAMP + 8000).astype(np.uint16), "TIFF"),  # a thermal camera
        (RAMP.astype(np.int32), "TIFF"),
        ((RAMP * 10 - 1000).astype(np.int32), "TIFF"),
        ((RAMP * 100_000).astype(np.int32), "TIFF"),
        *(((RAMP / 255 * top).astype(np.float32), "TIFF") for top in (0.001, 1, 1.02, 10, 255)),
    ],
)
def test_deep_values_fill_the_range_of_bytes(values, kind):
    pixels = pixels_after_saving(values, kind)
    np.testing.assert_allclose(pixels[..., 0], RAMP, atol=1)


def test_values_that_are_no_numbers_are_black_unless_all_are():
    values = np.array([[np.nan, 0.2, 0.8]], np.float32)
    assert pixels_after_saving(values, "TIFF")[0, :, 0].tolist() == [0, 51, 204]
    with pytest.raises(UserError, match="finite"):
        pixels_after_saving(values * np.nan, "TIFF")


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("factor", [16, 257])
def test_deep_colours_keep_their_brightness_and_order(name, factor):
    colours = np.stack([RAMP, RAMP // 2, RAMP * 0], axis=2)
    cv2.imwrite(name, (colours[..., ::-1] * factor).astype(np.uint16))
    np.testing.assert_allclose(read_image(Path(name)).pixels, colours, atol=1)


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_may_lack_its_last_bytes_but_not_half_of_them(progressive):
    content = encoded(NOISE, progressive=progressive)
    whole = decoded(content).pixels
    for lost in (1, 2, 25, 400):
        np.testing.assert_array_equal(decoded(content[:-lost]).pixels[:200], whole[:200])
    with pytest.raises(UserError, match="cut short"):
        decoded(content[: len(content) // 2], needed_side=1)
    assert not ImageFile.LOAD_TRUNCATED_IMAGES


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("exif", [b"Exif\0\0not a header", b"Exif\0\0II*\0", b"Exif\0\0II*\0\x08\0\0\0\xff\xff"])
def test_damaged_exif_means_upright(exif):
    Path("a.jpg").write_bytes(encoded(NOISE, exif=exif, dpi=(72, 72)))
    assert read_image(Path("a.jpg")).size == image_size(Path("a.jpg")) == NOISE.size


def test_a_phones_heic_is_turned_once():
    path = FIXTURES / "turned.heic"  # 128 x 64, white on the left, to be turned clockwise
    image = read_image(path)
    assert image.size == image_size(path) == (64, 128)
    assert image.pixels[:60].min() > 230
    assert image.pixels[68:].max() < 25
    with pytest.raises(UserError, match="Cannot read"):
        decoded(path.read_bytes()[:-20])


@given(st.sampled_from(["JPEG", "PNG", "TIFF", "WEBP", "GIF", "BMP"]), st.integers(0, 400), st.binary(max_size=4))
def test_a_damaged_file_gives_an_image_or_a_message(kind, place, damage):
    content = encoded(NOISE.resize((16, 16)), kind)
    try:
        image = decoded(content[:place] + damage + content[place + 4 :])
    except UserError:
        return
    width, height = image.size
    assert image.pixels.shape == (height, width, 3)


def test_videos_and_raw_files_are_named_as_such(capsys):
    Path("clip.MOV").touch()
    with pytest.raises(UserError, match=r"clip\.MOV is a video"):
        read_image(*find_images("clip.MOV"))
    with pytest.raises(UserError, match=r"clip\.MOV is a video"):
        find_images(".")
    NOISE.save("a.dng", "TIFF")
    with pytest.raises(UserError, match="raw camera file"):
        read_image(Path("a.dng"))
    NOISE.save("a.jpg")
    assert find_images(".") == [Path("a.jpg")]
    assert "a.dng, clip.MOV" in capsys.readouterr().out


@pytest.mark.parametrize("size", [(3000, 2), (2, 3000), (1000, 1), (1, 1), (1, 100)])
def test_a_drawing_of_a_thin_image_can_be_shrunk_and_saved(size):
    width, height = size
    image = DecodedImage(np.zeros((height, width, 3), np.uint8), size)
    drawn = draw_boxes(image, [CaptionedBox((0, 0, *size), "cat", ["cat"]), CaptionedBox((1, 1, 0, 0), "reversed", [])])
    drawn.thumbnail((480, 480))
    assert min(Image.open(io.BytesIO(encoded(drawn))).size) >= 29
    assert min(fitted(Image.new("RGB", size), (480, 480)).size) >= 1
