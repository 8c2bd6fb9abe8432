"""Heads turn a tagger's features into scores for tags."""

from dataclasses import dataclass
from typing import Protocol

from torch import Tensor, nn

from annotation.taggers.kernel_head import KernelHead
from annotation.taggers.networks import SoftmaxTagger, Tagger


class Head(Protocol):
    def embed(self, features: Tensor) -> Tensor:
        """From a tagger's features (B, D) to the embeddings (B, d) from which scores and neighbours are found."""

    def unconditioned(self, features: Tensor, embeddings: Tensor) -> Tensor:
        """(B, T): the scores from the image alone."""

    def conditioned(self, scores: Tensor, given: Tensor) -> Tensor:
        """(B, T) from 0 to 1. `given` (B, T) says which tags the images already have."""


@dataclass(frozen=True)
class SoftmaxHead:
    """The last layer of a fine-tuned network. It makes no use of given tags."""

    classifier: nn.Linear

    def embed(self, features: Tensor) -> Tensor:
        return features.float()

    def unconditioned(self, features: Tensor, embeddings: Tensor) -> Tensor:
        return self.classifier(embeddings.to(self.classifier.weight)).softmax(1).cpu()

    def conditioned(self, scores: Tensor, given: Tensor) -> Tensor:
        return scores


def read_head(tagger: Tagger, kernel_head: KernelHead | None) -> Head:
    """A softmax tagger is trained with its head. A kernel tagger needs the `kernel_head` that was fitted for it."""
    if isinstance(tagger, SoftmaxTagger):
        return SoftmaxHead(tagger.classifier)
    if kernel_head is None:
        raise ValueError("A kernel tagger cannot score tags before its head is fitted.")
    return kernel_head
