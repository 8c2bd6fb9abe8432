"""Darknet's `.cfg` files: a list of sections, each with options."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from espalier.errors import UserError

MAX_SECTIONS = 500  # YOLOv2 has 33
MAX_COUNT = 200_000 * 32  # for any whole number: the filters of the largest head
FULL_NAMES = {"conv": "convolutional", "max": "maxpool", "network": "net"}
Layer = tuple[str, Mapping[str, object]]  # a section to be written: its kind and its options


class Section(NamedTuple):
    """In the methods, `default` is what darknet assumes for an option that is left out."""

    kind: str
    options: dict[str, str]
    place: str  # the file and line, for messages

    def refuse(self, reason: str) -> UserError:
        return UserError(f"{self.place}: [{self.kind}] {reason}.")

    def numbers(self, key: str, default: str = "") -> list[float]:
        words = self.options.get(key, default).strip(",").split(",")
        try:
            return [float(word) for word in words]
        except ValueError as error:
            raise self.refuse(f"needs numbers for {key}") from error

    def count(self, key: str, default: str = "") -> int:
        number, *others = self.numbers(key, default)
        if others or not number.is_integer() or not 0 < number <= MAX_COUNT:
            raise self.refuse(f"needs a whole number from 1 to {MAX_COUNT:,} for {key}")
        return int(number)

    def require(self, key: str, supported: str, default: str | None = None) -> None:
        """Refuse all values but one. Without a `default`, the option may be left out."""
        value = self.options.get(key, default or supported)
        if value.lower() != supported:
            raise self.refuse(f"has {key}={value}, which is not supported")


class Cfg(NamedTuple):
    net: Section
    backbone: list[Section]
    last_convolution: Section | None  # the linear one that follows the backbone
    output: Section | None  # [region] or [softmax]


def parse_cfg(text: str, origin: str) -> Cfg:
    """`origin` names the file in messages. A `.cfg` without an output layer is all backbone."""
    sections = _read_sections(text, origin)
    if not 1 < len(sections) <= MAX_SECTIONS or sections[0].kind != "net":
        raise UserError(f"{origin} is not a darknet .cfg: it needs [net] and then up to {MAX_SECTIONS} layers.")
    net, *layers = (section for section in sections if section.kind != "cost")
    net.require("channels", "3")
    if not layers or layers[-1].kind not in ("region", "softmax"):
        return Cfg(net, layers, None, None)

    *layers, output = layers
    if output.kind == "softmax":
        # Pooling and a linear 1 x 1 convolution commute, so they may come in either order.
        poolings = [section for section in layers[-2:] if section.kind == "avgpool"]
        layers = [section for section in layers if section not in poolings]
        if len(poolings) != 1 or not _ends_in_convolution(layers):
            raise output.refuse("should follow a convolution and an [avgpool]")
    elif not _ends_in_convolution(layers):
        raise output.refuse("should follow a convolution")

    *backbone, last_convolution = layers
    last_convolution.require("size", "1")
    last_convolution.require("stride", "1")
    last_convolution.require("activation", "linear", default="logistic")
    last_convolution.require("batch_normalize", "0")
    return Cfg(net, backbone, last_convolution, output)


def _read_sections(text: str, origin: str) -> list[Section]:
    sections: list[Section] = []
    for number, line_with_comment in enumerate(text.split("\n"), start=1):
        line = re.split("[#;]", line_with_comment)[0].strip()
        place = f"{origin}, line {number}"
        if line.startswith("[") and line.endswith("]"):
            kind = line[1:-1].strip().lower()
            sections.append(Section(FULL_NAMES.get(kind, kind), {}, place))
        elif "=" in line and sections:
            key, _, value = line.partition("=")
            sections[-1].options.setdefault(key.strip().lower(), value.strip())
        elif line:
            raise UserError(f"{place}: expected [section] or key=value.")
    return sections


def _ends_in_convolution(layers: list[Section]) -> bool:
    return bool(layers) and layers[-1].kind == "convolutional"


def cfg_text(layers: Iterable[Layer]) -> str:
    sections = []
    for kind, options in layers:
        lines = [f"[{kind}]\n", *(f"{key}={value}\n" for key, value in options.items())]
        sections.append("".join(lines))
    return "\n".join(sections)
