import json
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from espalier.errors import UserError
from espalier.vision.image_index import ImageIndex, images_below, is_data_folder
from espalier.vision.images import find_images

LIST = Path("set/tags.csv")
FOLDER_PATHS = st.lists(st.sampled_from(["a", "b", "é"]), max_size=3).map(tuple)


def touch(*files):
    for file in map(Path, files):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()


def listed(folder):
    """The images that training sees in a folder. Prediction must see the same, through the folder or a pattern."""
    for_training = images_below(Path(folder))
    for source in (folder, f"{folder}/**/*.jpg"):
        for_prediction = [path.relative_to(folder).as_posix() for path in find_images(source)]
        assert sorted(for_prediction) == for_training
    return for_training


@pytest.mark.parametrize(
    "name",
    [
        "images/caf\u00e9 1.jpg",
        "Images\\CAFE\u0301 1.JPG",
        "café 1",
        "café\u202f1.jpg",
        "set/images/café 1.jpg",
        "data/obj/images/café 1.jpg",
        "/content/drive/MyDrive/café 1.jpg",
        "D:\\projects\\old\\café 1.jpg",
        "\\\\server\\share\\café 1.jpg",
        "..\\..\\label-studio\\media\\upload\\7\\café 1.jpg",
        "file:///C:/old/caf%C3%A9%201.jpg",
        "https://example.org/old/caf%C3%A9%201.jpg?signature=a/b",
        "s3://bucket/café 1.jpg",
        "/data/local-files/?d=old%5Ccaf%C3%A9%201.jpg",
        "/data/local-files/?d=caf%C3%A9%201.jpg",
        "/data/upload/7/0a1b2c3d-caf%C3%A9%201.jpg",
    ],
)
def test_a_name_from_another_computer_finds_its_file(name):
    assert ImageIndex(["images/café 1.jpg", "images/b.jpg"]).find(name, LIST) == "images/café 1.jpg"


def test_a_name_that_is_a_files_own_is_taken_literally():
    files = ["a%20b.jpg", "a b.jpg", "A.jpg", "a.jpg", "x.png", "x.png.jpg", "why?.jpg"]
    assert ImageIndex(files).find_all(files, LIST) == {file: file for file in files}
    assert ImageIndex(["/photos/x.png", "/photos/x.png.jpg"]).find("photos/x.png", LIST) == "/photos/x.png"


@pytest.mark.parametrize("prefix", ["", "old/", "C:\\old\\", "/home/me/"])
def test_a_row_of_a_missing_folder_is_not_given_to_a_namesake(prefix):
    index = ImageIndex(["1.jpg", "2.jpg", "2020/3.jpg"])
    names = [prefix + name for name in ("2019/1.jpg", "2.jpg", "2019/3.jpg")]
    assert list(index.find_all(names, LIST).values()) == [None, "2.jpg", None]
    assert index.find("2019/1.jpg", LIST) is None


def test_a_renamed_folder_is_found_from_the_whole_list():
    index = ImageIndex(["images/a.jpg", "images/b.jpg"])
    assert list(index.find_all(["img/a.jpg", "img/b.jpg"], LIST).values()) == ["images/a.jpg", "images/b.jpg"]


def test_two_images_of_a_list_never_become_one():
    index = ImageIndex(["2019/a.jpg"])
    assert list(index.find_all(["C:/p/a.jpg", "C:/p/2019/a.jpg"], LIST).values()) == [None, "2019/a.jpg"]
    with pytest.raises(UserError, match="there is only 2019/a"):
        index.find_all(["/p/x/a.jpg", "/p/y/a.jpg"], LIST)


def test_a_name_that_leads_to_a_file_outside_the_source_stays_with_it():
    touch("set/a.jpg", "set/new/a.jpg")
    assert ImageIndex([str(Path("set/new/a.jpg").absolute())]).find("a.jpg", LIST) is None


@given(st.sets(FOLDER_PATHS, min_size=2))
def test_a_moved_tree_of_equal_names_is_matched_file_by_file(folders):
    files = ["/".join([*folder, "frame.jpg"]) for folder in sorted(folders)]
    names = ["D:\\old\\" + file.upper().replace("/", "\\") for file in files]
    assert list(ImageIndex(files).find_all(names, LIST).values()) == files


def test_equal_names_in_many_folders_take_linear_time():
    files = [f"video_{number}/frame.jpg" for number in range(5000)]
    start = time.process_time()
    index = ImageIndex(files)
    assert [index.find(f"/old/{file}", LIST) for file in files] == files
    assert time.process_time() - start < 5  # comparing each with each takes 50 s


@pytest.mark.parametrize(
    "helper",
    [".thumbnails", "@eaDir", "__MACOSX", "#recycle", "$Recycle.Bin", "Catalog Previews.lrdata", ".ipynb_checkpoints"],
)
def test_the_folders_of_other_programs_are_not_data(helper):
    touch("set/cat/a.jpg", "set/cat/._a.jpg", f"set/cat/{helper}/a.jpg/thumb.jpg", f"set/{helper}/a.jpg")
    assert listed("set") == ["cat/a.jpg"]
    assert [folder.name for folder in Path("set").iterdir() if is_data_folder(folder)] == ["cat"]
    assert listed(f"set/{helper}") == ["a.jpg"]  # unless it is asked for


def test_links_are_followed_and_each_folder_is_listed_once():
    touch("set/real/a.jpg", "store/b.jpg", "other.jpg")
    for link, target in {"alias": "real", "linked": "../store", "real/up": "../..", "loop": "loop"}.items():
        Path("set", link).symlink_to(target)
    assert listed("set") == ["linked/b.jpg", "real/a.jpg"]


def test_a_pattern_reaches_only_as_deep_as_it_says():
    touch("in [1]/a.jpg", "in [1]/x/b.jpg", "in [1]/x/y/c.jpg")
    assert find_images("in [1]/*.jpg") == [Path("in [1]/a.jpg")]
    assert find_images("in [1]/*/*.jpg") == [Path("in [1]/x/b.jpg")]


@pytest.mark.parametrize(
    "outputs", [("config.yaml", "checkpoints/last.ckpt"), ("predictions.json",), ("problems.csv", "report.html")]
)
def test_the_outputs_of_earlier_releases_are_not_data(outputs):
    touch("set/cat/a.jpg", "set/runs/one/pictures/a.jpg")
    touch(*(f"set/runs/one/{name}" for name in outputs))
    assert listed("set") == ["cat/a.jpg"]
    assert not is_data_folder(Path("set/runs"))


@pytest.mark.parametrize("outputs", [["pictures"], {"pictures": "predict"}])
def test_only_our_own_entries_of_a_marked_folder_are_passed_over(outputs):
    touch("set/trip/a.jpg", "set/trip/day 2/b.jpg", "set/trip/pictures/a.jpg", "set/trip/predictions.json")
    Path("set/trip/.espalier").write_text(json.dumps({"outputs": outputs}))
    assert listed("set") == ["trip/a.jpg", "trip/day 2/b.jpg"]
    assert listed("set/trip") == ["a.jpg", "day 2/b.jpg"]
    assert not is_data_folder(Path("set/trip/pictures"))
