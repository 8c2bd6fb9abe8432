"""Darknet's `.cfg` files: a list of sections, each with options."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from espalier.errors import UserError

MAX_SECTIONS = 500  # YOLOv2 has 33
MAX_SIZE = 200_000 * 32  # of any whole number: the filters of the largest head
Layer = tuple[str, dict[str, Any]]  # a section to be written


class Section(NamedTuple):
    kind: str
    options: dict[str, str]
    place: str  # for messages

    def refuse(self, why: str) -> UserError:
        return UserError(f"{self.place}: [{self.kind}] {why}.")

    def numbers(self, key: str, default: str = "") -> list[float]:
        try:
            return [float(word) for word in self.options.get(key, default).strip(",").split(",")]
        except ValueError as error:
            raise self.refuse(f"needs numbers for {key}") from error

    def count(self, key: str, default: str = "") -> int:
        first, *more = self.numbers(key, default)
        if more or not first.is_integer() or not 0 < first <= MAX_SIZE:
            raise self.refuse(f"needs a whole number from 1 to {MAX_SIZE:,} for {key}")
        return int(first)

    def require(self, **wanted: tuple[str, str]) -> None:
        """Each option is given as darknet's default, and the one value that is supported."""
        for key, (default, supported) in wanted.items():
            if (value := self.options.get(key, default)).lower() != supported:
                raise self.refuse(f"has {key}={value}, which is not supported")


class Cfg(NamedTuple):
    net: Section
    body: list[Section]  # the backbone
    last: Section | None  # the linear convolution that follows it
    output: Section | None  # [region] or [softmax]


def parse_cfg(text: str, origin: str) -> Cfg:
    sections: list[Section] = []
    for number, whole in enumerate(text.split("\n"), start=1):
        line, place = re.split("[#;]", whole)[0].strip(), f"{origin}, line {number}"
        key, equals, value = line.partition("=")
        if line.startswith("[") and line.endswith("]"):
            kind = line[1:-1].strip().lower()
            sections.append(
                Section({"conv": "convolutional", "max": "maxpool", "network": "net"}.get(kind, kind), {}, place)
            )
        elif equals and sections:
            sections[-1].options.setdefault(key.strip().lower(), value.strip())
        elif line:
            raise UserError(f"{place}: expected [section] or key=value.")
    if not 1 < len(sections) <= MAX_SECTIONS or sections[0].kind != "net":
        raise UserError(f"{origin} is not a darknet .cfg: it needs [net] and then up to {MAX_SECTIONS} layers.")

    net, *layers = (section for section in sections if section.kind != "cost")
    net.require(channels=("3", "3"))
    if not layers or layers[-1].kind not in ("region", "softmax"):
        return Cfg(net, layers, None, None)
    *body, output = layers
    ending = [section for section in body[-2:] if section.kind == "avgpool"] if output.kind == "softmax" else []
    body = [section for section in body if section not in ending]
    if not body or body[-1].kind != "convolutional" or len(ending) != (output.kind == "softmax"):
        raise output.refuse("should follow a convolution" + " and an [avgpool]" * (output.kind == "softmax"))
    body[-1].require(size=("1", "1"), stride=("1", "1"), activation=("logistic", "linear"), batch_normalize=("0", "0"))
    return Cfg(net, body[:-1], body[-1], output)


def cfg_text(layers: Iterable[Layer]) -> str:
    return "\n".join(
        f"[{kind}]\n" + "".join(f"{key}={value}\n" for key, value in options.items()) for kind, options in layers
    )
