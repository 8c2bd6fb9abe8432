"""`espalier tree`: build, print, search and export a hierarchy."""

from espalier.commands.usage import print_help
from espalier.settings import overrides
from espalier.settings.components import build, shipped_config


def main(arguments: list[str]) -> None:
    print_help(arguments, "tree.yaml")
    of_data = [word for word in arguments if word.startswith(("data.", "data=", "experiment=", "recipe="))]
    typed = overrides.parse(word if "=" in word else f"model.tree={word}" for word in arguments if word not in of_data)
    config, data, checkpoint = overrides.apply(shipped_config("tree"), typed), None, None
    if path := config.pop("ckpt"):
        from espalier.checkpoints.checkpoint import read_checkpoint

        checkpoint = read_checkpoint(str(path))
    elif of_data:
        from espalier.settings.composition import compose
        from espalier.training.wiring import read_data

        data = read_data(compose(of_data) | {"cache": config["cache"]}).data
    build(config, "", data=data, checkpoint=checkpoint)
