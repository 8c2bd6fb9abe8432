"""Windows are checked on painted images: wherever a box says that an object is, its paint must be."""

from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from espalier.data.augmentation import Augmentation
from espalier.data.datamodules.window_batches import ObjectSampler, WindowBatches
from espalier.data.input_sizes import ObjectSizes
from espalier.data.windows import View, X, Y
from espalier.loading.inputs import BatchInputs, Features
from espalier.loading.sampling import BatchPlan, Draw
from espalier.records import Box, Record, Records

CELL = 8


def painted(grid, box):
    """A view with two layers, like a feature map and its thumbnail, that are 1 inside the box."""
    cells = torch.zeros(grid[1], grid[0], 1)
    cells[box[1] : box[3], box[0] : box[2]] = 1
    pixels = cells.repeat_interleave(CELL, 0).repeat_interleave(CELL, 1)
    return View([cells, pixels], np.array(grid), np.array([box], float), np.array([0]))


def extent(is_painted):
    rows, columns = np.nonzero(np.asarray(is_painted))
    return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])


@given(st.integers(0, 10_000))
def test_a_box_follows_its_paint_through_every_change(seed):
    rng = np.random.default_rng(seed)
    grid = rng.integers(9, 24, 2)
    corner = rng.integers(0, grid - 4)
    box = [*corner, *(corner + rng.integers(2, 5, 2))]
    window_grid = rng.integers(10, 16, 2)
    view = painted(grid, box).window(window_grid, rng.uniform(0.7, 1.5, 2), corner + 1.0)
    for change in rng.integers(3, size=3):
        view = view.turned() if change == 2 else view.flipped([X, Y][change])

    cells, pixels = view.layers
    assert cells.shape[1::-1] == tuple(view.grid)
    assert sorted(view.grid) == sorted(window_grid)
    np.testing.assert_allclose(extent(pixels[..., 0] > 0.5) / CELL, view.boxes[0], atol=1 / CELL)
    np.testing.assert_allclose(extent(cells[..., 0] > 0.3), view.boxes[0], atol=1)


def test_a_quarter_turn_is_clockwise():
    view = painted((6, 4), [0, 0, 2, 1])
    np.testing.assert_array_equal(view.turned().layers[0], np.rot90(view.layers[0].numpy(), -1))
    assert view.turned().boxes.tolist() == [[3, 0, 4, 2]]


def test_a_window_drops_an_object_of_which_it_holds_a_sliver():
    view = painted((20, 10), [8, 2, 18, 6])
    grid, zoom = np.array([10, 10]), np.ones(2)
    assert view.window(grid, zoom, np.array([5, 5])).boxes.tolist() == []
    assert view.window(grid, zoom, np.array([7, 5])).boxes.tolist() == [[6, 2, 10, 6]]


def test_features_come_back_from_the_cache_as_they_went_in():
    features = Features(torch.randn(1, 3, 5, 7), torch.rand(1, 3 * CELL, 5 * CELL, 3))

    class OneArray:
        def get(self, paths):
            return features.packed().numpy()

    torch.testing.assert_close(BatchInputs(64, 14, OneArray(), True).cached_batch([Path("a.jpg")]), features)


@pytest.fixture
def red_and_green():
    """Images of several shapes, each with one red or green square."""
    records = []
    for number, (width, height) in enumerate([(200, 120), (130, 220), (160, 160), (900, 60)]):
        pixels = np.zeros((height, width, 3), np.uint8)
        pixels[10:50, 30:70, number % 2] = 255
        Image.fromarray(pixels).save(f"{number}.png")
        box = Box(["red", "green"][number % 2], 30, 10, 70, 50)
        records.append(Record(f"{number}.png", (box,), size=(width, height)))
    return Records.pack(Path(), records)


@pytest.mark.parametrize("mosaic", [0, 1])
def test_each_box_of_a_batch_holds_the_colour_of_its_class(red_and_green, mosaic):
    turning = {"flip": 0.5, "vertical_flip": 0.5, "quarter_turns": True}
    augmentation = Augmentation(jitter=0.1, zoom=1.5, mosaic=mosaic, hue=0, saturation=1, exposure=1, **turning)
    classes = {"red": 0, "green": 1}
    inputs = BatchInputs(160, 14)
    batches = WindowBatches(
        red_and_green, red_and_green, classes, augmentation, "area", None, inputs, window=0.7, balance=0.5
    )
    images, targets, *_ = batches[BatchPlan(160, [Draw(True, seed % 4, (seed,)) for seed in range(40)])]

    assert images.shape == (40, 112, 112, 3)
    assert len(targets.boxes) > 25
    for box, channel, image in zip(targets.boxes, targets.box_classes, targets.box_images, strict=True):
        x1, y1, x2, y2 = (box * 112).round().int().tolist()
        assert images[image, y1:y2, x1:x2, channel].float().mean() > 220


def records_of(*objects):
    """An image of 1,000 x 1,000 pixels for each (label, side)."""
    records = [Record("a.jpg", (Box(label, 0, 0, side, side),), size=(1000, 1000)) for label, side in objects]
    return Records.pack(Path(), records)


def test_a_rare_class_is_drawn_as_often_as_a_common_one():
    draw = ObjectSampler(records_of(*[("common", 100)] * 99, ("rare", 40)))
    rng = np.random.default_rng(0)
    draws = [draw(rng) for _ in range(1000)]
    assert 450 < sum(row == 99 for row, _ in draws) < 550
    assert all(centre.tolist() == ([20, 20] if row == 99 else [50, 50]) for row, centre in draws)


def test_the_input_suits_the_small_objects_even_of_a_rare_class_and_the_window_the_large_ones():
    large = [("large", 700)] * 99
    assert ObjectSizes(records_of(*large)).input_size() == 352
    sizes = ObjectSizes(records_of(*large, ("small", 50)))
    assert sizes.input_size() == 576  # the nearest to that at which 5% of the side are 28 pixels
    assert sizes.window(480) == pytest.approx(0.7)
    assert ObjectSizes(records_of(("tiny", 5))).window(512) == 0.5


def test_an_object_that_fills_a_window_is_not_background():
    window = painted((20, 20), [0, 0, 20, 20]).window(np.array([5, 5]), np.ones(2), np.array([10, 10]))
    assert window.boxes.tolist() == [[0, 0, 5, 5]]


def test_an_unreadable_image_of_unstated_size_has_no_say_in_the_input_size():
    Path("bad.jpg").write_text("no image")
    good = Record("a.jpg", (Box("dog", 0, 0, 50, 50),), size=(1000, 1000))
    bad = Record("bad.jpg", (Box("cat", 0, 0, 1, 1),))
    assert ObjectSizes(Records.pack(Path(), [good, bad])).input_size() == 576
