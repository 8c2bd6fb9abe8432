"""`espalier tree`: build, print, search and export a hierarchy."""

from espalier.commands.usage import print_help
from espalier.settings import overrides
from espalier.settings.components import build, shipped_config

_DATA_WORDS = ("data.", "data=", "experiment=", "recipe=")  # these mean what they mean to `train`


def main(arguments: list[str]) -> None:
    print_help(arguments, "tree.yaml")
    data_words = [word for word in arguments if word.startswith(_DATA_WORDS)]
    own_words = [word for word in arguments if word not in data_words]
    typed = overrides.parse(word if "=" in word else f"model.tree={word}" for word in own_words)
    config = overrides.apply(shipped_config("tree"), typed)

    # The imports are slow, and a tree from a file needs none of them.
    checkpoint = None
    data = None
    if checkpoint_path := config.pop("ckpt"):
        from espalier.checkpoints.checkpoint import read_checkpoint

        checkpoint = read_checkpoint(str(checkpoint_path))
    elif data_words:
        from espalier.settings.composition import compose
        from espalier.training.wiring import read_data

        data = read_data(compose(data_words) | {"cache": config["cache"]}).data

    build(config, "", data=data, checkpoint=checkpoint)  # its `_target_` does the work
