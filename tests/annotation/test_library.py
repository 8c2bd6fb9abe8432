"""A photo library, from its keywords to the sidecars that `predict` writes."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import espalier
from annotation import library as library_module
from espalier.io.xmp import Packet
from espalier.loading.keywords import HIERARCHY, SUBJECT
from tests import exiftool
from tests.running import CHECKOUT, HAS_ONNX, refusal, run, tiny

CPU = ["accelerator=cpu", "precision=32"]
KEYWORDS = {
    "red": ["Cars|Jaguar", "<b>Café</b>, rouge"],
    "green": ["Animals|Cats|Jaguar", "jungle"],
    "blue": ["Places|Sea", "boat"],
}


def write_photo(path, colour, seed, keywords=()):
    noise = np.random.default_rng(seed).integers(0, 30, (48, 64, 3), np.uint8)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.asarray(Image.new("RGB", (64, 48), colour)) // 2 + noise).save(path)
    if keywords:
        packet = Packet.parse(b"", "")
        packet.add(HIERARCHY, keywords)
        Path(f"{path}.xmp").write_bytes(packet.to_bytes())
    return path


@pytest.fixture(scope="module")
def album(tmp_path_factory):
    """The first photo of each colour lacks its second keyword."""
    folder = tmp_path_factory.mktemp("album")
    for offset, (colour, keywords) in enumerate(KEYWORDS.items()):
        for number in range(24):
            write_photo(folder / colour / f"{number}.jpg", colour, 100 * offset + number, keywords[: 1 + bool(number)])
    return folder


@pytest.fixture(scope="module")
def tagger(album, tiny_siglip, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tagger")
    run("train", *tiny(album, folder, "annotation_fast"), f"model.text_model={tiny_siglip}")
    return folder


def predict(tagger, source, *words, folder="out"):
    run("predict", f"ckpt={tagger}", f"source={source}", f"run.dir={folder}", "pictures=false", *CPU, *words)
    return json.loads(Path(folder, "predictions.json").read_text())


def added(prediction):
    return {tag["tag"] for tag in prediction["tags"] if not tag["given"]}


def test_the_gaps_of_training_photos_are_filled(tagger, album):
    gains = {prediction["image"]: added(prediction) for prediction in predict(tagger, album)}
    expected = {f"{album}/{colour}/0.jpg": {keywords[1]} for colour, keywords in KEYWORDS.items()}
    assert {image: tags for image, tags in gains.items() if tags} == expected


@exiftool.needs_exiftool
def test_exiftool_reads_our_sidecars_and_nothing_is_lost(tagger):
    photo = write_photo(Path("photos/2026/trip/a.jpg"), "red", seed=999)
    others = ["-Rating=4", "-XMP:Title=Où ça?", "-RegionName=Ann", "-RegionType=Face", "-XMP-crs:Exposure2012=+0.3"]
    exiftool.write(photo.with_suffix(".xmp"), "-Subject=Holiday", "-TagsList=People/Ann", *others)
    exiftool.write(photo, "-IPTC:Keywords=deleted from the sidecar")
    originals = {path: path.read_bytes() for path in photo.parent.iterdir()}
    before = exiftool.xmp_fields(photo.with_suffix(".xmp"))

    predict(tagger, "photos", "format=xmp")
    after = exiftool.xmp_fields("out/sidecars/2026/trip/a.xmp")
    assert {path: path.read_bytes() for path in photo.parent.iterdir()} == originals

    assert set(after.pop("Subject")) == {"Holiday", "People", "Ann", "Cars", "Jaguar", KEYWORDS["red"][1]}
    assert set(after.pop("HierarchicalSubject")) == {"Holiday", "People|Ann", *KEYWORDS["red"]}
    assert {"People/Ann", "Cars/Jaguar"} <= set(after.pop("TagsList"))
    assert set(after.pop("AddedHierarchicalSubject")) == set(KEYWORDS["red"])
    kept = {key: value for key, value in after.items() if not key.startswith("Added")}
    assert kept == {key: value for key, value in before.items() if key not in ("Subject", "TagsList")}


@exiftool.needs_exiftool
def test_the_guides_command_undoes_what_was_added(tagger):
    photo = write_photo(Path("album/a.jpg"), "red", seed=999)
    exiftool.write(photo, "-Subject=Holiday", "-Rating=2")
    predict(tagger, "album", "format=xmp", "beside_photos=true")
    assert "Jaguar" in exiftool.xmp_fields("album/a.jpg.xmp")["Subject"]

    (command,) = re.findall(r"^exiftool (.*Added.*?)```", (CHECKOUT / "docs/tagging.md").read_text(), re.M | re.S)
    exiftool.exiftool(*shlex.split(command.replace("\\\n", "")))
    fields = exiftool.xmp_fields("album/a.jpg.xmp")
    assert (fields["Subject"], fields["HierarchicalSubject"], fields["Rating"]) == (["Holiday"], ["Holiday"], 2)


def test_our_guesses_are_not_given_tags_and_a_deleted_one_stays_away(tagger):
    write_photo(Path("photos/a.jpg"), "blue", seed=999)
    predict(tagger, "photos", "format=xmp", "beside_photos=true")
    sidecar = Path("photos/a.jpg.xmp")
    assert set(Packet.parse(sidecar.read_bytes(), "").get(SUBJECT)) == {"Places", "Sea", "boat"}

    (prediction,) = predict(tagger, "photos", folder="second")
    assert added(prediction) == {"Places", "Sea", "boat"}
    reviewed = re.sub(
        r"<(dc|lr):(\w+)>.*?</\1:\2>", lambda field: field[0].replace("<rdf:li>boat</rdf:li>", ""), sidecar.read_text()
    )
    sidecar.write_text(reviewed)
    predict(tagger, "photos", "format=xmp", "beside_photos=true", folder="third")
    assert sidecar.read_text() == reviewed


def test_a_damaged_sidecar_is_left_alone_and_stops_no_other(tagger, capsys):
    for name in "ab":
        write_photo(Path(f"photos/{name}.jpg"), "blue", seed=999)
    Path("photos/a.jpg.xmp").write_text("<x")
    words = [f"ckpt={tagger}", "source=photos", "format=xmp", "beside_photos=true", "run.dir=out"]
    assert "a.jpg.xmp is not valid XML" in refusal(capsys, "predict", *words)
    assert Path("photos/a.jpg.xmp").read_text() == "<x"
    assert Path("photos/b.jpg.xmp").exists()
    assert Path("out/predictions.json").exists()


def test_a_second_run_reads_only_new_and_changed_photos(tagger, album, monkeypatch):
    shutil.copytree(album / "red", "photos")
    first = predict(tagger, "photos")
    write_photo(Path("photos/new.jpg"), "blue", seed=1000)
    write_photo(Path("photos/1.jpg"), "green", seed=1001)

    opened = []
    for name in ("read_image", "content_key"):
        function = getattr(library_module, name)
        monkeypatch.setattr(
            library_module,
            name,
            lambda path, *rest, function=function: opened.append(path.name) or function(path, *rest),
        )
    second = predict(tagger, "photos", folder="again")
    assert set(opened) == {"1.jpg", "new.jpg"}
    assert second[0] == first[0]
    assert "jungle" in added(second[1])


def test_a_path_in_python_has_its_keywords_and_gives_what_the_command_does(tagger):
    photo = write_photo(Path("a.jpg"), "green", seed=999, keywords=["Animals|Cats|Jaguar"])
    (written,) = predict(tagger, photo)
    model = espalier.load(tagger, accelerator="cpu", precision=32)
    assert model(photo)["tags"] == written["tags"] == model(Image.open(photo), tags=["Animals|Cats|Jaguar"])["tags"]
    assert not any(tag["given"] for tag in model(photo, keywords=False)["tags"])


def test_implications_give_reasons_and_doubts(tagger):
    write_photo(Path("a.jpg"), "green", seed=999, keywords=["Animals|Cats|Jaguar", "boat"])
    (prediction,) = predict(tagger, "a.jpg", "explain=true", "pictures=true", "threshold=0.1")
    (doubted,) = [tag for tag in prediction["tags"] if "doubt" in tag]
    assert re.fullmatch(r"Of \d+ training photos with .*, none has boat\.", doubted["doubt"])
    (reason,) = [reason for reason in prediction["explanation"]["implications"] if reason["tag"] == "jungle"]
    assert reason["confidence"] > 0.9
    assert reason["sentence"].endswith(f"{reason['support']} have jungle.")


def test_tags_are_added_by_name_without_changing_the_others(tagger, album):
    model = espalier.load(tagger, accelerator="cpu", precision=32, threshold=0)
    photo = album / "red/0.jpg"
    with_names = model(photo, add_tags=["kayak", "Boat"])["tags"]
    assert [tag for tag in with_names if tag["tag"] != "kayak"] == model(photo)["tags"]
    assert [tag["given"] for tag in with_names if tag["tag"] == "kayak"] == [False]


@pytest.mark.skipif(not HAS_ONNX, reason="needs onnxruntime")
def test_the_export_has_siglips_input(tagger, album):
    """The command fails unless the graph gives the predictor's scores."""
    run("export", f"ckpt={tagger}", f"source={album}/red/0.jpg", "run.dir=out")
    assert json.loads(Path("out/model.json").read_text())["inputs"]["square"] == [1, 96, 96, 3]


def test_a_raw_files_sidecar_is_left_alone(tagger):
    write_photo(Path("photos/a.jpg"), "blue", seed=999, keywords=["Holiday"])
    shared = Path("photos/a.jpg.xmp").rename("photos/a.xmp")
    before = shared.read_bytes()
    Path("photos/a.CR2").touch()
    predict(tagger, "photos", "format=xmp", "beside_photos=true")
    assert shared.read_bytes() == before
    assert {"Holiday", "boat"} <= set(Packet.parse(Path("photos/a.jpg.xmp").read_bytes(), "").get(SUBJECT))


def test_predicting_needs_no_cache(tagger):
    write_photo(Path("a.jpg"), "blue", seed=999)
    assert "boat" in added(predict(tagger, "a.jpg", "cache.dir=a.jpg/cache")[0])
