"""The part of the detector's LightningModule that uses SigLIP: name-only classes, and pseudo-boxes."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import Tensor

from espalier.backbones.siglip import INSTALL_HINT, Siglip, has_transformers
from espalier.errors import some_of
from espalier.io.console import say
from espalier.loading.inputs import BatchInputs, Features
from espalier.records import Records
from espalier.settings.validation import AddedClasses
from yolo9000.hierarchy.labels import match_labels
from yolo9000.models.head import HeadOutput
from yolo9000.models.network import TreeNetwork
from yolo9000.modules.base import warn_of_leaves_without_images
from yolo9000.modules.caching import CachingMethod
from yolo9000.names import pseudo_boxes
from yolo9000.names.detector import NamedDetector
from yolo9000.names.encoders import RESULT, NameEncoders
from yolo9000.names.placement import add_classes, name_untrained_nodes, untrained_nodes
from yolo9000.names.words import Dictionary
from yolo9000.specs import NameSpec, TreeSpec
from yolo9000.wordtree import WordTree


class NamingMethod(CachingMethod):
    """Name-only classes play no part in training. They join the network for the test."""

    names: NameSpec | None  # those of the spec, with the classes that `eval` adds
    _added_classes: AddedClasses | None = None
    _pseudo_boxed: Records | None = None
    _siglip_maps: Callable[[list[Path]], Tensor]  # with a feature cache and name-only classes

    def add_classes(self, classes: AddedClasses) -> None:
        self._added_classes = classes

    @property
    def _dictionary(self) -> Dictionary:
        return Dictionary(self.cache, self.context.data_root)

    @property
    def _text_model_for_training(self) -> str | None:
        """Only a tree that the user wrote asks for name-only classes."""
        return None if self.settings.tree in (None, "none", "wordnet", "supercategory") else self.settings.text_model

    def survey_names(self, spec: TreeSpec) -> NameSpec | None:
        text_model = self._text_model_for_training
        nodes = untrained_nodes(spec.tree.build(), spec.trained_labels)
        if text_model and nodes and has_transformers():
            classes = some_of(spec.tree.names[node] for node in nodes)
            say(f"These classes have no training image, and are found from their names: {classes}.")
            return name_untrained_nodes(spec, nodes, text_model, self._dictionary)
        warn_of_leaves_without_images(spec, f"To find them from their names: {INSTALL_HINT}" if text_model else "")
        return None

    @property
    def needs_wordnet(self) -> bool:
        return super().needs_wordnet or bool(self._text_model_for_training and has_transformers())

    def fetch(self) -> None:
        super().fetch()
        if (text_model := self._text_model_for_training) and has_transformers():
            Siglip(text_model, self.cache).fetch()

    def assemble(self, datamodule: Any) -> None:
        self.names = self.spec.names
        if self._added_classes is not None:
            self.names = add_classes(self.spec, self._added_classes, self.settings.text_model, self._dictionary)
        super().assemble(datamodule)

    @cached_property
    def tree(self) -> WordTree:
        return (self.names or self.spec).tree.build()

    def match_new_labels(self, labels: list[str]) -> dict[str, int]:
        return match_labels(self.tree, labels, "the checkpoint's tree", self.names.by_synset if self.names else None)

    @property
    def name_only_nodes(self) -> Collection[int]:
        if self.names is None or not self.trainer.testing or self.checks_labels:
            return ()
        return set(self.names.name_only(self.spec.trained_labels))

    def _encoders(self, names: NameSpec) -> NameEncoders:
        return NameEncoders.of(names, self.results.get(RESULT), self.cache, self.device)

    def prepare_inference(self) -> None:
        name_only = self.name_only_nodes
        if not (self.names and name_only):
            super().prepare_inference()
            return
        trained = self.ema_model.for_inference(self.compute_dtype)
        named = NamedDetector(trained, self.spec.trained_labels, self.names, self._encoders(self.names))
        # Box images need SigLIP only if they are scored for a class that the trained head lacks.
        box_nodes = [self.nodes[label] for label in self.scored_classes["boxes"]]
        self.infer_with({"boxes": named if named.head.is_name_only[box_nodes].any() else trained, "labels": named})

    def on_fit_start(self) -> None:
        if self.names and not self.checks_labels:
            self.results[RESULT] = self._encoders(self.names).to_store()
        super().on_fit_start()
        if self.settings.teacher and not self.checks_labels:
            self._draw_pseudo_boxes(self.settings.teacher)

    def _draw_pseudo_boxes(self, teacher_path: str) -> None:
        labels = self.data.labels.train
        if pseudo_boxes.RESULT not in self.results:  # a resumed run has them
            teacher = pseudo_boxes.Teacher.load(
                teacher_path, self.context.build_backbone, self.device, self.compute_dtype
            )
            self.results[pseudo_boxes.RESULT] = teacher.draw(
                labels, self.spec, self.settings.text_model, self._dictionary
            )
        self._pseudo_boxed = pseudo_boxes.with_boxes(labels, self.results[pseudo_boxes.RESULT])

    def inputs_for_batches(self) -> BatchInputs:
        return super().inputs_for_batches()._replace(pseudo_boxed=self._pseudo_boxed)

    def on_test_start(self) -> None:
        super().on_test_start()
        named = self.inference.networks["labels"]
        if not (self.feature_cache and isinstance(named, NamedDetector)):
            return
        sources = [source for source, network in self.inference.networks.items() if network is named]
        of_test = replace(self.frozen_features, splits=[getattr(self.data, source).test for source in sources])
        self._siglip_maps = of_test.reader(of_test.siglip_cache_at(self.input_size, named.siglip), "SigLIP's features")

    def detect(self, network: TreeNetwork, features: Features, paths: list[Path]) -> HeadOutput:
        if isinstance(network, NamedDetector):
            return network.detect(features, self._siglip_maps(paths).to(self.device))
        return super().detect(network, features, paths)
