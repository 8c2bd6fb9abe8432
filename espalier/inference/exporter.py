"""What writes a model in another program's format."""

from collections.abc import Mapping, Sequence
from pathlib import Path


class Exporter:
    """A predictor lists its own, in `Predictor.exporters`."""

    outputs: Sequence[str]  # the names of the files that it may write
    takes_options = True  # whether the predictor's options, such as its threshold, are built into the files
    checks_on_images = False  # whether it compares the exported model with the predictor

    def unused_options(self) -> Mapping[str, str]:
        """Those of the predictor's options that the files cannot hold, each with the reason."""
        return {}

    def write(self, folder: Path, check_images: str | None) -> list[Path]:
        """Write into `folder`, and return the files. `check_images` is the setting `source`."""
        raise NotImplementedError
