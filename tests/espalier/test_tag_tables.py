import csv
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from espalier.data.tag_sets import read_tag_set
from espalier.errors import NoDataError, UserError
from espalier.io.tables import write_table
from espalier.loading.tag_tables import read_tag_table
from espalier.vision.image_index import ImageIndex

IMAGES = ImageIndex(["a.jpg", "b.jpg", "c.jpg"])
CLEAN = {"a.jpg": ["sky", "polar bear"], "b.jpg": ["sea"]}


def table(text, known=()):
    Path("tags.csv").write_text(text)
    found = read_tag_table(Path("tags.csv"), IMAGES, known)
    return {IMAGES.find(name, Path("tags.csv")): tags for name, tags in found.items() if tags}


def tag_set(files, images=("a.jpg", "b.jpg", "c.jpg")):
    for name, text in (dict.fromkeys(images, "") | files).items():
        Path("set", name).parent.mkdir(parents=True, exist_ok=True)
        Path("set", name).write_text(text if isinstance(text, str) else json.dumps(text))
    return read_tag_set(Path("set"), None, None, None)


def contents(found):
    """Of training, validation and test."""
    parts = (found.train, found.val, found.test)
    return [{record.file: "+".join(record.labels) for record in part or () if record.labels} for part in parts]


@pytest.mark.parametrize(
    "text",
    [
        "ImageID,Source,LabelName,Confidence\na,v,sky,1\na,v,sea,0\na,v,polar bear,1\nb,v,sea,1\nc,v,sky,0.0",
        "file,tag,present\na.jpg,sky,TRUE\na.jpg,polar bear,yes\nb.jpg,sea,1\nb.jpg,sky,-1",
        'file,sky,polar bear,sea\na.jpg,1.0e+00,"1,0",0.0e+00\nb.jpg,0,0.00,1',
        "file,tag1,tag2\na.jpg,sky,polar bear\nb.jpg,sea,NaN\nc.jpg,N/A,#N/A",
        "id,file,date,sky,polar bear,sea,Unlabeled\n0,a.jpg,2020-01-01,1,1,NaN,0\n1,b.jpg,2021-02-03,-1,0,1,1",
        'filepath,tags,truth.classifications.label,predictions.label\na.jpg,train,"sky,polar bear",x\nb.jpg,test,sea,y',
        'annotation_id,annotator,choice,image\n1,1,"{""choices"": [""sky"", ""polar bear""]}",/data/upload/1/a.jpg\n'
        "2,1,sea,/data/upload/1/0a1b2c3d-b.jpg",
        'image,taxonomy\na.jpg,"[{""taxonomy"": [[""sky"", ""polar bear""]]}]"\nb.jpg,"{\'choices\': [\'sea\']}"',
        "SourceFile,FileName,XMP:Label,IPTC:Keywords,XMP:Subject\n./a.jpg,a.jpg,Red,sky,polar bear\n"
        "./b.jpg.xmp,b.jpg.xmp,,,sea\n./c.mov,c.mov,,,sky",
        "SourceFile,XResolution,Subject\na.jpg,1,sky\na.jpg.xmp,,polar bear\nb.jpg,1,sea",
        "SourceFile,TagsList\na.jpg,sky/polar bear\nb.jpg,sea",
        "file,date,things\na.jpg,2020-01-01,sky;polar bear\nb.jpg,2020-01-02,sea",
    ],
)
def test_tables_as_programs_write_them(text):
    assert table(text) == CLEAN


@pytest.mark.parametrize(
    "text",
    [
        'a.jpg,"sea;nuts, bolts"\nb.jpg,"nuts, bolts"',
        'a.jpg,"sea|nuts, bolts"\nb.jpg,"nuts, bolts"',
        "file;tags\na.jpg;sea;nuts, bolts\nb.jpg;nuts, bolts",
        'file,tag\na.jpg,sea\na.jpg,"nuts, bolts;"\nb.jpg,"nuts, bolts"',
    ],
)
def test_a_comma_is_part_of_a_tag_where_something_else_separates_tags(text):
    assert table(text) == {"a.jpg": ["sea", "nuts, bolts"], "b.jpg": ["nuts, bolts"]}


def test_a_stray_comma_or_semicolon_does_not_change_the_other_rows():
    expected = {"a.jpg": ["sky", "sea"], "b.jpg": ["sun", "sand"], "c.jpg": ["dog", "cat"]}
    assert table('a.jpg,"sky, sea"\nb.jpg,"sun, sand"\nc.jpg,dog;cat') == expected
    assert table('a.jpg,sky;sea\nb.jpg,"sea, sky"')["b.jpg"] == ["sea", "sky"]


@pytest.mark.parametrize(
    "text",
    ["file,label\na.jpg,polar bear\nb.jpg,sea", "a.jpg,polar bear\nb.jpg,sea;", "SourceFile,Subject\na.jpg,polar bear"],
)
def test_a_space_is_part_of_a_tag_where_the_table_shows_it(text):
    assert table(text)["a.jpg"] == ["polar bear"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('a.jpg,haze primary\nb.jpg,"clear, water"', "one tag or several"),
        ("a.jpg,haze primary\nb.jpg,clear primary\nc.jpg,clear;haze", "one tag or several"),
        ("file,date\na.jpg,3 May 2020\nb.jpg,4 May 2020", "no column of tags"),
        ("file,taken\na.jpg,2020-05-03\nb.jpg,2020-05-04", "numbers or dates"),
        ("a.jpg,sky,1\na.jpg,sea,0", "column 3"),
        ("file,tag,ok\na.jpg,sky,1\na.jpg,sea,0", "whether a row's tag applies"),
        ("file,sky,sea\na.jpg,1,0\nb.jpg,0,1\nc.jpg,2,1", "line 4: '2' in the column 'sky'"),
        ("file,tags,split\na.jpg,sky,holdout", "line 2: the split 'holdout'"),
        ('file,tags\na.jpg,"{""sky"": 0}"', "no list of tags"),
    ],
)
def test_a_table_with_two_readings_is_refused(text, message):
    with pytest.raises(UserError, match=message):
        table(text)


def test_columns_that_are_not_used_are_named(capsys):
    assert table("file,tags,weather\na.jpg,sky,sunny") == {"a.jpg": ["sky"]}
    assert "Not used: 'weather'" in capsys.readouterr().out


def test_a_few_odd_rows_are_counted_and_left_out(capsys):
    found = table("file,sky,sea\n" + "a.jpg,1,0\n" * 200 + "b.jpg,1,?\n,1,1\n")
    assert found == {"a.jpg": ["sky"]}
    assert "Left out 2 of 202 rows" in capsys.readouterr().out


def test_levels_become_tags_and_namesakes_stay_apart():
    assert table('file,keywords\na.jpg,"Animals|Dog, Places|Beach"\nb.jpg,Animals|Jaguar\nc.jpg,Cars|Jaguar') == {
        "a.jpg": ["Animals", "Dog", "Places", "Beach"],
        "b.jpg": ["Animals", "Jaguar (Animals)"],
        "c.jpg": ["Cars", "Jaguar (Cars)"],
    }
    both = "SourceFile,Subject,HierarchicalSubject\na.jpg,Jaguar,Cars|Jaguar"
    assert table(both, known={"jaguar (cars)"}) == {"a.jpg": ["Cars", "Jaguar (Cars)"]}
    assert table("file,tags\na.jpg,sea|boat\nb.jpg,sky|boat") == {"a.jpg": ["sea", "boat"], "b.jpg": ["sky", "boat"]}


TAGS = st.lists(st.sampled_from(["sky", "polar bear", "nuts, bolts", "Été", "=1", "a/b", '5" disk']), unique=True)


@given(st.fixed_dictionaries({"a.jpg": TAGS.filter(bool), "b.jpg": TAGS}), st.sampled_from(",;\t"))
def test_any_tags_are_read_back_from_lists_and_from_our_predictions(tagged, separator):
    expected = {name: tags for name, tags in tagged.items() if tags}
    with Path("lists.csv").open("w", newline="") as file:
        rows = [("file", "tags"), *((name, ";".join(tags) + ";") for name, tags in tagged.items())]
        csv.writer(file, delimiter=separator).writerows(rows)
    assert table(Path("lists.csv").read_text()) == expected
    rows = [(name, tag, 1.0, "given") for name, tags in tagged.items() for tag in tags]
    write_table(Path("predictions.csv"), [("image", "tag", "score", "origin"), *rows])
    assert read_tag_table(Path("predictions.csv"), IMAGES) == expected


CVAT = """<annotations><version>1.1</version>
<image name="a.jpg" subset="Train"><tag label="sky" source="manual"/></image>
<image name="b.jpg" subset="Validation"><tag label="sea"/></image>
<image name="c.jpg" subset="Test"><tag label="sun"/><box label="dog"/></image></annotations>"""


@pytest.mark.parametrize(
    "files",
    [
        {"train.csv": "a.jpg,sky", "valid.csv": "b.jpg,sea", "test.csv": "c.jpg,sun", "sample.csv": "c.jpg,x"},
        {"tags.csv": "a.jpg,sky\nb.jpg,sea", "val.csv": "file\nb.jpg", "test.csv": "c.jpg,sun"},
        {"tags.csv": "a.jpg,sky\nb.jpg,sea\nc.jpg,sun", "val.txt": "b.jpg", "test.txt": "c.jpg"},
        {"all.csv": "file,tags,set\na.jpg,sky,train\nb.jpg,sea,Valid\nc.jpg,sun,test", "classes.csv": "0,sky"},
        {"annotations.xml": CVAT},
    ],
)
def test_a_users_own_splits_are_kept(files):
    assert contents(tag_set(files)) == [{"a.jpg": "sky"}, {"b.jpg": "sea"}, {"c.jpg": "sun"}]


@pytest.mark.parametrize(
    "files",
    [
        {"train.csv": "1.jpg,sky", "val.csv": "1.jpg,sea", "test.csv": "1.jpg,sun"},
        {"tags.csv": "train/1.jpg,sky\nvalid/1.jpg,sea\ntest/1.jpg,sun"},
        {
            f"{split}/_classes.csv": f"filename, sky, sea, sun\n1.jpg, {flags}"
            for split, flags in (("train", "1, 0, 0"), ("valid", "0, 1, 0"), ("test", "0, 0, 1"))
        },
    ],
)
def test_splits_in_folders_may_reuse_file_names(files):
    found = tag_set(files, ["train/1.jpg", "valid/1.jpg", "test/1.jpg"])
    assert contents(found) == [{"train/1.jpg": "sky"}, {"valid/1.jpg": "sea"}, {"test/1.jpg": "sun"}]


def test_a_test_table_takes_its_images_out_of_the_table_of_all():
    found = tag_set({"tags.csv": "a.jpg,sky\nb.jpg,sea\nc.jpg,sun", "test.csv": "c.jpg,sun"})
    assert contents(found) == [{"a.jpg": "sky", "b.jpg": "sea"}, {}, {"c.jpg": "sun"}]


def test_a_test_table_without_tags_is_named_and_not_used(capsys):
    found = tag_set({"train.csv": "a.jpg,sky\nb.jpg,sea", "test.csv": "file\nc.jpg"})
    assert contents(found) == [{"a.jpg": "sky", "b.jpg": "sea"}, {}, {}]
    assert "have no labels" in capsys.readouterr().out


def annotated(name, *choices, cancelled=False):
    result = [{"type": "choices", "value": {"choices": choices}}]
    return {
        "data": {"image": f"/data/upload/1/{name}"},
        "annotations": [{"was_cancelled": cancelled, "result": result}],
    }


@pytest.mark.parametrize(
    "content",
    [
        {"classes": ["sea", "sky"], "labels": {"a": [1, 0], "b": 0, "c": None}},
        {"classes": None, "labels": {"a": [{"label": "sky", "confidence": 0.9}, {"label": "sea"}], "b": "sea"}},
        [annotated("a.jpg", "sky", "sea"), annotated("b.jpg", "sea"), annotated("c.jpg", "sun", cancelled=True)],
    ],
)
def test_fiftyones_and_label_studios_json(content):
    assert contents(tag_set({"labels.json": content}))[0] == {"a.jpg": "sea+sky", "b.jpg": "sea"}


def test_our_own_predictions_are_no_table_of_the_set_unless_named():
    write_table(Path("set/predictions.csv"), [("image", "tag", "score", "origin"), ("b.jpg", "sea", 0.5, "added")])
    assert contents(tag_set({"mine.csv": "a.jpg,sky"}))[0] == {"a.jpg": "sky"}
    assert contents(read_tag_set(Path("set"), None, Path("set/predictions.csv"), None))[0] == {"b.jpg": "sea"}


def test_an_image_is_one_record_however_its_path_is_written():
    found = tag_set({"tags.csv": f"./a.jpg,sky\nB.JPG,sea\n{Path('set/c.jpg').absolute()},sun"})
    assert [record.file for record in found.train] == ["a.jpg", "b.jpg", "c.jpg"]


def test_a_stray_table_does_not_make_class_folders_a_tagged_set():
    with pytest.raises(NoDataError):
        tag_set({"train/counts.csv": "class,count\ncat,1"}, ["train/cat/a.jpg"])


def test_the_commonest_spelling_of_each_tag_is_kept():
    found = tag_set({"tags.csv": "a.jpg,paris;Animals/Dog\nb.jpg,Paris\nc.jpg,Paris"})
    assert found.spellings == {"paris": "Paris", "animals/dog": "Animals/Dog"}
