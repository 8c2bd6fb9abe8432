"""The settings of the detector. `configs/model/yolo9000.yaml` explains each."""

from typing import Annotated

from pydantic import Field, PositiveFloat

from yolo9000.models.loss import LossSettings
from yolo9000.models.neck import NeckSettings
from yolo9000.modules.base import TreeSettings

AnchorCount = Annotated[int, Field(ge=1, le=32)]
AnchorShapes = Annotated[list[tuple[PositiveFloat, PositiveFloat]], Field(min_length=1)]


class Yolo9000Settings(TreeSettings):
    anchors: AnchorCount | AnchorShapes | None
    frozen: bool
    backbone_rate: PositiveFloat
    layer_decay: Annotated[float, Field(gt=0, le=1)]
    start_objectness: Annotated[float, Field(gt=0, lt=1)] | None
    neck: NeckSettings | None
    loss: LossSettings
    text_model: str | None = None
    teacher: str | None = None
