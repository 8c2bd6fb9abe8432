from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from espalier.errors import UserError
from espalier.records import Record
from espalier.vision.images import find_images, read_image, read_record_image
from espalier.vision.transforms import ResizeTransform


@pytest.mark.parametrize(
    ("image", "kind", "colour"),
    [
        (Image.new("L", (8, 6), 100), "JPEG", (100, 100, 100)),
        (Image.new("CMYK", (8, 6), (0, 255, 255, 0)), "JPEG", (255, 0, 0)),
        (Image.new("RGBA", (8, 6), (0, 0, 0, 0)), "PNG", (255, 255, 255)),
        (Image.new("I;16", (8, 6), 100 * 256), "PNG", (100, 100, 100)),
        (Image.new("RGB", (8, 6), "red").convert("P"), "PNG", (255, 0, 0)),
    ],
)
def test_every_kind_of_image_becomes_rgb_whatever_its_name(image, kind, colour):
    image.save("a.JPEG", kind)
    decoded = read_image(Path("a.JPEG"))
    assert decoded.size == (8, 6)
    assert decoded.pixels.shape == (6, 8, 3)
    np.testing.assert_allclose(decoded.pixels[0, 0], colour, atol=2)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
def test_images_are_upright_even_when_shrunk(name):
    image = Image.new("RGB", (400, 200))
    image.paste("white", (0, 0, 200, 200))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # turn a quarter clockwise: the white half goes to the top
    image.save(name, exif=exif)
    decoded = read_image(Path(name), needed_side=50)
    assert decoded.size == (200, 400)
    assert decoded.pixels.shape == (100, 50, 3)
    assert decoded.pixels[:45].min() > 240
    assert decoded.pixels[55:].max() < 15
    with pytest.raises(UserError, match="200 x 400 when upright, but its annotation says 400 x 200"):
        read_record_image(Path(), Record(name, size=(400, 200)))


@pytest.mark.parametrize("orientation", range(10))
def test_every_orientation_is_turned_as_pillow_does(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.effect_noise((5, 3), 50).convert("RGB").save("a.png", exif=exif)
    with Image.open("a.png") as file:
        upright = ImageOps.exif_transpose(file)
    np.testing.assert_array_equal(read_image(Path("a.png")).pixels, upright)
    assert read_image(Path("a.png")).size == upright.size


def test_images_that_cannot_be_read_are_named(monkeypatch):
    Image.effect_noise((300, 300), 50).save("large.jpg")
    Path("cut.jpg").write_bytes(Path("large.jpg").read_bytes()[:3000])
    for name in ("cut.jpg", "missing.jpg"):
        with pytest.raises(UserError, match=name):
            read_image(Path(name))
    monkeypatch.setattr("espalier.vision.images.MAX_PIXELS", 1000)
    with pytest.raises(UserError, match="more than 1,000 pixels"):
        read_image(Path("large.jpg"))


def test_a_source_is_a_file_a_folder_or_a_pattern():
    Path("in [1]/sub").mkdir(parents=True)
    for name in ("a.JPG", "sub/b.png", "notes.txt", "._a.JPG"):
        Path("in [1]", name).touch()
    assert [path.name for path in find_images("in [1]")] == ["a.JPG", "b.png"]
    assert find_images("in [1]/a.JPG") == [Path("in [1]/a.JPG")]
    assert find_images("**/*.png") == [Path("in [1]/sub/b.png")]


def test_a_letterbox_is_centred_on_grey_and_can_be_undone():
    size = (100, 50)
    transform = ResizeTransform.fitting(size, "letterbox")
    canvas = transform.apply(np.full((50, 100, 3), 255, np.uint8), 100, "letterbox")
    assert canvas[:, 50, 0].tolist() == [128] * 25 + [255] * 50 + [128] * 25

    box = np.array([[10.0, 0, 60, 50]])
    on_canvas = transform.to_canvas(box, size)
    np.testing.assert_allclose(on_canvas, [[0.1, 0.25, 0.6, 0.75]])
    np.testing.assert_allclose(transform.to_image(on_canvas, size), box)
