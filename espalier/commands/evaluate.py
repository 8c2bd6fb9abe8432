"""`espalier eval`: score a checkpoint on images that it has not learnt from."""

from espalier.checkpoints.run_folder import RunFolder
from espalier.commands.stored import read_request
from espalier.settings.evaluation import evaluation_config


def main(arguments: list[str]) -> RunFolder:
    checkpoint, catalog, typed = read_request(arguments, "eval.yaml")
    config = evaluation_config(checkpoint.config, catalog, typed)

    from espalier.training.lifecycle import evaluate  # Lightning takes seconds to import, and a typo need not wait

    return evaluate(config, checkpoint, config["split"])
