import os
from pathlib import Path
from unittest import mock

import nltk
import pytest
from hypothesis import HealthCheck, settings

from benchmarks.reference import unpack_voc_detections
from tests.running import run, tiny, write_tiny_data
from tests.tiny_siglip import write_tiny_siglip

SHARED = Path(__file__).parents[2] / "shared"

settings.register_profile(
    "quick", max_examples=25, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


def no_network(*args, **kwargs):
    raise ValueError("There is no network.")


@pytest.fixture(scope="session", autouse=True)
def _sealed_off(tmp_path_factory):
    """No test reads the user's settings, writes to their cache or downloads anything."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("ESPALIER_", "SLURM_", "WANDB_"))]:
            patch.delenv(name)
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setattr(nltk, "download", no_network)
        yield


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _with_own_environment():
    """Commands set variables for the processes that they start, which must not reach the next test."""
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("needs the real data in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def wordnet(shared):
    from yolo9000.hierarchy.wordnet import load_wordnet

    nltk.data.path.insert(0, str(shared / "data" / "nltk_data"))
    return load_wordnet()


@pytest.fixture(scope="session")
def tree9k(shared):
    from yolo9000.hierarchy.tree_files import read_tree

    return read_tree(shared / "data" / "darknet" / "9k.tree")


@pytest.fixture(scope="session")
def tiny_data(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    write_tiny_data(root)
    return root


@pytest.fixture(scope="session")
def trained(tiny_data, tmp_path_factory):
    """The folder of a finished run."""
    folder = tmp_path_factory.mktemp("trained")
    run(
        "train",
        *tiny(tiny_data, folder),
        "trainer.max_steps=160",
        "model.optimizer.name=adamw",
        "model.optimizer.lr=0.01",
    )
    return folder


@pytest.fixture(scope="session")
def voc_detections(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("voc-detections")
    unpack_voc_detections(shared, folder)
    return folder


@pytest.fixture(scope="session")
def tiny_siglip(tmp_path_factory):
    folder = tmp_path_factory.mktemp("siglip")
    write_tiny_siglip(folder)
    return folder
