import colorsys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from espalier.data.augmentation import Augmentation, recolour, recolour_batch
from espalier.data.datamodules.joint_batches import TrainBatches
from espalier.loading.sampling import BatchPlan, Draw, MixedStream, RunSampler
from espalier.records import Box, Record, Records
from tests import twins

SIZES = list(range(320, 609, 32))
counts = st.integers(1, 60)


@given(counts, counts, st.sampled_from([4, 1, 0.25, 2.5]), twins.seeds)
def test_an_epoch_sees_every_image_at_the_set_mix(box_count, label_count, ratio, seed):
    stream = MixedStream(box_count, label_count, ratio, seed)
    draws = [stream[position] for position in range(stream.epoch_length)]
    assert {draw.row for draw in draws if draw.has_boxes} == set(range(box_count))
    assert {draw.row for draw in draws if not draw.has_boxes} == set(range(label_count))
    boxes_so_far = np.cumsum([draw.has_boxes for draw in draws])
    assert np.abs(boxes_so_far - np.arange(1, len(draws) + 1) / (1 + ratio)).max() < 1


def test_order_changes_with_the_epoch_and_the_seed_alone():
    def rows(seed, epoch):
        return [MixedStream(50, 0, 4, seed)[50 * epoch + position].row for position in range(50)]

    assert rows(0, 1) == rows(0, 1) != rows(0, 0) != rows(1, 0)


@given(st.sampled_from([1, 2, 3]), st.sampled_from([1, 2]), st.integers(0, 24))
def test_steps_are_the_same_on_any_devices_and_after_a_resume(ranks, passes, first_step):
    stream = MixedStream(17, 29, 4, seed=3)
    shares = [list(RunSampler(stream, SIZES, 12, 25, first_step, passes, rank, ranks)) for rank in range(ranks)]
    for step, whole in enumerate(list(RunSampler(stream, SIZES, 12, 25))[first_step:]):
        parts = [plan for share in shares for plan in share[step * passes : (step + 1) * passes]]
        assert [draw for plan in parts for draw in plan.draws] == whole.draws
        assert {plan.size for plan in parts} == {whole.size}


def test_the_size_changes_every_ten_steps_and_ends_at_the_largest():
    sampler = RunSampler(MixedStream(5, 5, 4, seed=0), SIZES, 8, steps=20_000)
    sizes = np.reshape([sampler.size_at(step) for step in range(1000)], (-1, 10))
    assert (sizes == sizes[:, :1]).all()
    assert set(sizes.flat) == set(SIZES)
    assert {sampler.size_at(step) for step in range(19_800, 20_000)} == {608}


def one_image(*boxes, fit="stretch", max_boxes=30):
    image = Image.new("RGB", (200, 120))
    image.paste("white", (30, 20, 110, 70))
    image.save("a.png")
    records = Records.pack(Path(), [Record("a.png", boxes, ("cat",))])
    augmentation = Augmentation(jitter=0.2, flip=0.5, hue=0.1, saturation=1.5, exposure=1.2)
    return TrainBatches(records, records, {"dog": 0, "cat": 1}, augmentation, fit, max_boxes)


@given(twins.seeds, st.sampled_from(["stretch", "letterbox"]))
def test_boxes_follow_their_objects_through_augmentation(seed, fit):
    batches = one_image(Box("dog", 30, 20, 110, 70), fit=fit)
    plan = BatchPlan(160, [Draw(False, 0, (seed, 0)), Draw(True, 0, (seed, 1))])
    images, targets, *_ = batches[plan]
    rows, columns = np.nonzero(images[1, ..., 0].numpy() > 170)
    seen = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    np.testing.assert_allclose(targets.boxes[0] * 160, seen, atol=1.1)
    assert [column.tolist() for column in targets[1:]] == [[0], [1], [1], [0]]
    assert torch.equal(images, batches[plan].images)


def test_crowds_and_empty_boxes_are_not_trained_on_and_the_rest_are_capped():
    plan = BatchPlan(64, [Draw(True, 0, (0,))])
    box = Box("dog", 80, 50, 110, 70)
    assert len(one_image(box._replace(ignore=True), box._replace(y2=50))[plan].targets.boxes) == 0
    assert len(one_image(*[box] * 9, max_boxes=4)[plan].targets.boxes) == 4


def test_colours_vary_over_darknets_ranges():
    augmentation = Augmentation(jitter=0, flip=0, hue=0.1, saturation=0.75, exposure=1.5)
    teal = np.full((1, 1, 3), (80, 160, 160), np.uint8)
    colours = [recolour(teal, augmentation.draw_colours(np.random.default_rng(seed)))[0, 0] for seed in range(400)]
    hsv = np.array([colorsys.rgb_to_hsv(*colour / 255) for colour in colours]) / (1, 0.5, 160 / 255)
    assert hsv.min(0) == pytest.approx([0.4, 0.75, 1 / 1.5], abs=0.02)
    assert hsv.max(0) == pytest.approx([0.6, 1 / 0.75, 1.5], abs=0.02)


def test_a_batch_is_recoloured_as_the_standard_library_would_and_nearly_as_opencv_does():
    rng = np.random.default_rng(0)
    images = rng.integers(256, size=(4, 8, 8, 3), dtype=np.uint8)
    changes = rng.uniform([-0.5, 0.5, 0.5], [0.5, 2, 2], (4, 3))
    images[:, 0, :2] = [[0, 0, 0], [90, 90, 90]]
    recoloured = recolour_batch(torch.tensor(images), torch.tensor(changes).float()).numpy().astype(int)
    for image, result, (turn, saturation, exposure) in zip(images, recoloured, changes, strict=True):
        hsv = (colorsys.rgb_to_hsv(*pixel / 255) for pixel in image.reshape(-1, 3))
        expected = [
            colorsys.hsv_to_rgb((h + turn) % 1, min(1, s * saturation), min(1, v * exposure)) for h, s, v in hsv
        ]
        np.testing.assert_allclose(result.reshape(-1, 3), 255 * np.array(expected), atol=0.51)
        assert np.abs(result - recolour(image, (turn, saturation, exposure))).mean() < 2
