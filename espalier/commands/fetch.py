"""`espalier fetch`: download what an experiment needs, for nodes that have no network."""

from espalier.commands.usage import asks_for_help
from espalier.io.console import say
from espalier.settings.composition import compose

USAGE = """\
espalier fetch experiment=yolo9000 [cache.dir=/shared/espalier] [key=value ...]

Takes the words of `espalier train`, and puts that run's pretrained weights and WordNet into the cache."""


def main(arguments: list[str]) -> None:
    if asks_for_help(arguments):
        print(USAGE)
        return
    from espalier.training.wiring import build_method

    config = compose(["data.root=.", *arguments])  # any data makes it the full recipe; none is read
    method = build_method(config)
    method.fetch()
    say(f"{config['experiment']} needs no network now. The cache is {method.cache.root}")
