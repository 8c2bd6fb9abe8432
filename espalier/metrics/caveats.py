"""Warnings that go wherever a metric is shown."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Caveat:
    """Something that a reader of the metrics must know. It is shown wherever they are."""

    key: str  # in metrics.json, after the split's name
    value: float
    text: str
