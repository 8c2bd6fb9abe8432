"""The result of the stage `completion`, as a checkpoint holds it."""

from dataclasses import dataclass
from typing import Any

from annotation.completion import Choice
from annotation.evaluation.protocols import ProtocolName
from annotation.evaluation.tuning import FULL_SYSTEM
from annotation.implications import Implications
from annotation.neighbours import Bank
from annotation.taggers.kernel_head import KernelHead
from espalier.backbones.siglip_images import SiglipWeights

STAGE = "completion"


@dataclass(frozen=True)
class FittedCompletion:
    bank: Bank
    kernel_head: KernelHead | None  # None for the softmax tagger, whose head is among its weights
    choices: dict[ProtocolName, dict[str, Choice]]  # for each system of `tuning.SYSTEM_TITLES`
    thresholds: dict[ProtocolName, float]  # the score from which `predict` adds a tag
    validation_metrics: dict[str, float]
    implications: Implications | None  # only beside a kernel head, whose scores are probabilities
    siglip: SiglipWeights | None  # the image encoder, if its features are among the head's

    def choice(self, protocol: ProtocolName) -> Choice:
        """That of the full method, which `predict` uses."""
        return self.choices[protocol][FULL_SYSTEM]

    def state_dict(self) -> dict[str, Any]:
        choices = {}
        for protocol, systems in self.choices.items():
            choices[protocol] = {system: choice.state_dict() for system, choice in systems.items()}
        return {
            "bank": self.bank.state_dict(),
            "head": self.kernel_head.state_dict() if self.kernel_head else None,
            "choices": choices,
            "thresholds": self.thresholds,
            "figures": self.validation_metrics,
            "implications": self.implications and self.implications.state_dict(),
            "siglip": self.siglip and self.siglip._asdict(),
        }

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> FittedCompletion:
        choices = {}
        for protocol, systems in state["choices"].items():
            choices[protocol] = {system: Choice.from_state_dict(choice) for system, choice in systems.items()}
        return cls(
            bank=Bank.from_state_dict(state["bank"]),
            kernel_head=KernelHead.from_state_dict(state["head"]) if state["head"] else None,
            choices=choices,
            thresholds=state["thresholds"],
            validation_metrics=state["figures"],
            implications=state["implications"] and Implications.from_state_dict(state["implications"]),
            siglip=state["siglip"] and SiglipWeights(**state["siglip"]),
        )
