"""Making a run's backbone from its config, so that models need not read any."""

import inspect
from dataclasses import dataclass
from pathlib import Path

from espalier.backbones.base import Backbone
from espalier.backbones.cpu_layers import use_cpu_layers
from espalier.errors import UserError
from espalier.io.cache import content_key
from espalier.settings.components import TARGET, Config, build, find_target, shipped_targets, with_names

_FILE_KEYS = ("weights", "cfg")  # where these files lay has no bearing on what the network computes


@dataclass(frozen=True)
class BackboneFactory:
    """Call it for a new backbone with random weights. Its config must be trusted: see `espalier.settings.catalog`."""

    config: Config | None

    def __call__(self) -> Backbone:
        if self.config is None:
            raise UserError("This method needs a backbone. Choose one, such as backbone=resnet18.")
        backbone = build(self.config, "backbone")
        if not isinstance(backbone, Backbone):
            raise UserError(f"backbone._target_={self.config[TARGET]} should be a subclass of espalier's Backbone.")
        if backbone.winograd_tile:
            use_cpu_layers(backbone, backbone.winograd_tile)
        return backbone

    def architecture(self) -> Config:
        """Plain data that says what the backbone computes from its weights. It is part of the feature cache's key."""
        settings = with_names({"backbone": self.config})["backbone"]
        architecture = {key: value for key, value in settings.items() if key not in _FILE_KEYS}
        if settings[TARGET] not in shipped_targets():  # the user may edit their class between two runs
            module = inspect.getmodule(find_target(settings[TARGET], "backbone"))
            if source_file := getattr(module, "__file__", None):
                architecture["source"] = content_key(Path(source_file))
        return architecture
