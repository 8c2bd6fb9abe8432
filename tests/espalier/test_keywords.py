"""Keywords in photos and sidecars, and the tree that their levels form."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from espalier.data.tag_sets import read_tag_set
from espalier.errors import UserError
from espalier.io.xmp import RDF, Packet
from espalier.loading.keywords import DIGIKAM, HIERARCHY, SUBJECT, read_keywords
from espalier.loading.tag_cells import plain_tag
from espalier.loading.tag_levels import flatten_levels, keyword_of
from tests import exiftool

AWKWARD = ["Café", "Smith, John", "<b>bold</b> & co", "東京", "AC/DC"]


def photo(name="a.jpg"):
    Image.new("RGB", (16, 16)).save(name)
    return Path(name)


def with_sidecar(name, field, *texts):
    packet = Packet.parse(b"", "")
    packet.add(field, texts)
    Path(f"{name}.xmp").write_bytes(packet.to_bytes())
    return photo(name)


def tags_of(path, known=()):
    return read_keywords([path], known).tags.get(path)


@exiftool.needs_exiftool
@pytest.mark.parametrize(
    ("name", "target", "field"),
    [
        *((f"a.{suffix}", f"a.{suffix}", "XMP-dc:Subject") for suffix in ("jpg", "png", "tif", "webp", "avif")),
        ("a.jpg", "a.jpg.xmp", "XMP-dc:Subject"),
        ("a.jpg", "a.xmp", "XMP-lr:HierarchicalSubject"),
        ("a.JPG", "a.XMP", "XMP-dc:Subject"),
        ("a.jpg", "a.jpg", "IPTC:Keywords"),
        ("a.tif", "a.tif", "IPTC:Keywords"),
    ],
)
def test_what_exiftool_writes_is_read(name, target, field):
    path = photo(name)
    exiftool.write(target, "-charset", "iptc=utf8", *(f"-{field}={tag}" for tag in AWKWARD))
    assert tags_of(path) == AWKWARD


@exiftool.needs_exiftool
def test_all_places_are_read_together():
    path = photo()
    exiftool.write(path, "-IPTC:Keywords=Été", "-Subject=Dog", "-HierarchicalSubject=Animals|Dog")  # IPTC in Latin-1
    slashed = ["-TagsList=Music/AC/DC", "-TagsList=Places/Oslo"]
    exiftool.write("a.jpg.xmp", "-HierarchicalSubject=Music|AC/DC", "-HierarchicalSubject=darktable|exported", *slashed)
    assert sorted(tags_of(path)) == ["AC/DC", "Animals", "Dog", "Music", "Oslo", "Places", "Été"]


def test_a_slash_marks_levels_where_the_library_shows_it():
    keywords = ["Animals/Dog", "Animals/Cat", "AC/DC", "1/250", "1/60", "Cars/Fiat"]
    paths = [with_sidecar(f"{number}.jpg", SUBJECT, text) for number, text in enumerate(keywords)]
    expected = [["Animals", "Dog"], ["Animals", "Cat"], ["AC/DC"], ["1/250"], ["1/60"], ["Cars", "Fiat"]]
    assert list(read_keywords(paths, known=["cars"]).tags.values()) == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("form", ['dc:subject="sea">', "><dc:subject> sea </dc:subject>"])
def test_a_single_keyword_without_a_list_is_read_and_kept(encoding, form):
    text = (
        f'<rdf:RDF xmlns:rdf="{RDF}" xmlns:dc="{SUBJECT.namespace}"><rdf:Description {form}</rdf:Description></rdf:RDF>'
    )
    packet = Packet.parse(text.encode(encoding), "")
    packet.add(SUBJECT, ["sky"])
    assert Packet.parse(packet.to_bytes(), "").get(SUBJECT) == ["sea", "sky"]


def test_a_sidecar_cannot_pull_in_other_files():
    Path("secret").write_text("hidden")
    body = f'<rdf:RDF xmlns:rdf="{RDF}" xmlns:dc="{SUBJECT.namespace}"><rdf:Description><dc:subject>&e;</dc:subject>'
    entity = f'<!DOCTYPE x [<!ENTITY e SYSTEM "{Path("secret").absolute()}">]>'
    Path("a.xmp").write_text(f"{entity}{body}</rdf:Description></rdf:RDF>")
    assert tags_of(photo()) is None


def test_a_damaged_sidecar_is_named():
    Path("a.xmp").write_text("<x:xmpmeta")
    with pytest.raises(UserError, match=r"a\.xmp is not valid XML"):
        tags_of(photo())


def test_a_folder_is_a_set_in_which_a_tag_implies_its_ancestors():
    with_sidecar("a.jpg", HIERARCHY, "Animals|Cats|Jaguar", "Cars|Jaguar")
    with_sidecar("b.jpg", SUBJECT, "cats")
    photo("c.jpg")
    Path("expenses.csv").write_text("month,sum\nMay,3\n")
    found = read_tag_set(Path().absolute(), None, None, None)
    assert [record.labels for record in found.train] == [
        ("animals", "cars", "cats", "jaguar (cars)", "jaguar (cats)"),
        ("animals", "cats"),
        (),
    ]


@given(
    st.lists(st.tuples(st.sampled_from("RS"), *[st.sampled_from(words) for words in ("ab", "cd", "ef")]), min_size=1)
)
def test_each_place_in_the_tree_is_one_tag_and_can_be_written_back(keywords):
    table = flatten_levels({number: [levels] for number, levels in enumerate(keywords)}, known=())
    places = {levels[:end] for levels in keywords for end in range(1, 5)}
    assert len({tag for tags in table.tags.values() for tag in tags}) == len(places)
    for number, levels in enumerate(keywords):
        assert keyword_of(table.lineages[plain_tag(table.tags[number][-1])]) == levels
        known = {plain_tag(tag) for tags in table.tags.values() for tag in tags}
        assert flatten_levels({0: [levels]}, known).tags[0] == table.tags[number]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({HIERARCHY: ["darktable|format|jpg"], SUBJECT: ["darktable", "format", "jpg", "sea"]}, ["sea"]),
        ({HIERARCHY: ["AC/DC"], SUBJECT: ["AC/DC"], DIGIKAM: ["AC/DC"]}, ["AC/DC"]),
    ],
)
def test_what_a_manager_repeats_in_other_fields_gives_no_more_tags(fields, expected):
    packet = Packet.parse(b"", "")
    for field, texts in fields.items():
        packet.add(field, texts)
    Path("a.xmp").write_bytes(packet.to_bytes())
    assert tags_of(photo()) == expected


def test_a_known_word_in_another_place_is_another_tag():
    keywords = {"car": [("Cars", "Jaguar")], "cat": [("Animals", "Jaguar")]}
    for given_keywords in ({"car": keywords["car"]}, keywords):
        tags = flatten_levels(given_keywords, ["animals", "jaguar"], {"jaguar": ("Animals", "Jaguar")}).tags
        assert tags["car"] == ["Cars", "Jaguar (Cars)"]
    assert tags["cat"] == ["Animals", "Jaguar"]
