"""Programs that we compare with. They are no dependencies of ours, so each gets an environment of its own."""

import subprocess
import venv
from pathlib import Path


def install_apart(package: str, folder: Path) -> Path:
    """The Python of a new environment in `folder` that has the package."""
    venv.create(folder / "venv", with_pip=True)
    interpreter = folder / "venv/bin/python"
    subprocess.run([interpreter, "-m", "pip", "install", "--quiet", "--no-compile", package], check=True)
    return interpreter
