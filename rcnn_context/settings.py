"""The settings under `model` that prediction needs as well as training."""

from typing import Annotated, Self

from pydantic import Field

from espalier.checkpoints.checkpoint import Checkpoint
from espalier.proposals import SelectiveSearch
from espalier.settings.validation import Settings, naming_keys
from rcnn_context.detector.detection import CandidateSettings
from rcnn_context.detector.network import RegionSettings
from rcnn_context.rescoring_settings import RescoringSettings


class CommonSettings(Settings):
    rescoring: RescoringSettings

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint) -> Self:
        """The values that the checkpoint was trained with. Keys that this class does not have are left out."""
        stored = {key: value for key, value in checkpoint.config["model"].items() if key in cls.model_fields}
        with naming_keys("model"):
            return cls.model_validate(stored)


class RescoreSettings(CommonSettings):
    images: bool
    size: Annotated[int, Field(ge=63, le=4096)]


class RcnnSettings(CommonSettings):
    proposals: SelectiveSearch
    regions: RegionSettings
    candidates: CandidateSettings
