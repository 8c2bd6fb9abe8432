"""The commands and code of `docs/tagging.md`, and the example of `docs/annotation.md`."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from annotation.completion import ARTICLE_TERMS
from annotation.lattice import concept_lattice
from annotation.relatedness import rel, relate
from espalier.io.xmp import Packet
from espalier.loading.keywords import SUBJECT
from tests.running import CHECKOUT, follow, metrics

GUIDE = (CHECKOUT / "docs/tagging.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", GUIDE, re.S)


@pytest.fixture
def library(tiny_data):
    """The guide's folders and its table of known tags."""
    images = tiny_data / "corel5k/images"
    _, known_table = blocks("csv")
    Path("album").mkdir()
    samples = json.loads((tiny_data / "corel5k/train.json").read_text())["samples"]
    for number, sample in enumerate(samples, start=1):
        shutil.copy(images / sample["image_name"], f"album/{number:04}.jpg")
        packet = Packet.parse(b"", "")
        packet.add(SUBJECT, sample["image_labels"])
        Path(f"album/{number:04}.xmp").write_bytes(packet.to_bytes())

    Path("photos").mkdir()
    for number, name in enumerate("abc"):
        shutil.copy(images / f"test_000{number}.jpeg", f"photos/{name}.jpg")
    Path("known.csv").write_text(known_table)


def test_the_guide_leads_from_an_album_to_explained_tags(tiny_data, library):
    assert follow("".join(blocks("sh")), tiny_data) == 4
    assert set(re.findall(r"test/\w+", GUIDE)) <= metrics("runs/tags").keys()
    assert len(list(Path("runs/photos/pictures").iterdir())) == 3
    table = Path("runs/completed/predictions.csv").read_text("utf-8-sig")
    assert '"photos/b.jpg","Holiday 2019",1.0,"given"' in table

    shown = json.loads(blocks("json")[0])
    written = json.loads(Path("runs/completed/predictions.json").read_text())[2]
    assert written.keys() == shown.keys()
    assert written["tags"][0] == shown["tags"][0]
    assert written["explanation"].keys() == shown["explanation"].keys()
    assert written["explanation"]["neighbours"][0].keys() == shown["explanation"]["neighbours"][0].keys()

    variables = {}
    exec(blocks("python")[0], variables)
    assert variables["prediction"]["tags"][0]["tag"] == "tiger"
    assert variables["predictions"][1]["tags"][0] == {"tag": "Sea", "score": 1, "given": True}


def test_the_method_pages_example_of_chains():
    sea_sky_boat = np.array([[1, 1, 1], [1, 1, 0], [1, 0, 0]], bool)
    _, (chain_a, chain_b) = relate(concept_lattice(sea_sky_boat), ARTICLE_TERMS)
    two_terms = rel(1 / 2, 2 / 3, 3 + 2, 1, ARTICLE_TERMS) + rel(2 / 3, 1 / 2, 2 + 1, 1, ARTICLE_TERMS)
    one_term = rel(1 / 3, 1 / 3, 3 + 1, 2, ARTICLE_TERMS)
    assert (chain_a, chain_b) == pytest.approx((two_terms, one_term))
    assert chain_a > chain_b
