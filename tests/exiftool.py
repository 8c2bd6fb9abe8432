"""Writing and reading metadata with exiftool, as an independent program."""

import json
import shutil
import subprocess

import pytest

needs_exiftool = pytest.mark.skipif(not shutil.which("exiftool"), reason="needs exiftool")


def exiftool(*words):
    return subprocess.run(["exiftool", "-q", *map(str, words)], capture_output=True, check=True).stdout


def write(file, *words):
    exiftool("-overwrite_original", *words, file)


def xmp_fields(file):
    (fields,) = json.loads(exiftool("-json", "-struct", "-XMP:all", file))
    del fields["SourceFile"]
    return fields
