"""The recorded detections that tests and benchmarks share."""

import subprocess
from pathlib import Path


def unpack_voc_detections(shared: Path, folder: Path) -> None:
    """`tar` keeps members inside the folder. Python's own filter for that is missing before 3.11.4."""
    subprocess.run(["tar", "-xf", shared / "reference/voc-detections/voc2007.tar.xz", "-C", folder], check=True)
