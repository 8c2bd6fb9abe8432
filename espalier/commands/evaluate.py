"""`espalier eval`: score a checkpoint on images that it has not learnt from, or another detector's results."""

from espalier.checkpoints.run_folder import RunFolder
from espalier.commands.stored import read_request
from espalier.commands.usage import print_help
from espalier.settings import overrides
from espalier.settings.catalog import take_config_folders
from espalier.settings.evaluation import evaluation_config, results_config


def main(arguments: list[str]) -> RunFolder:
    # The imports come late because they take seconds, and a typo need not wait.
    print_help(arguments, "eval.yaml", "foreign.yaml", "eval_results.yaml")
    typed = overrides.parse(take_config_folders(arguments)[1])
    if "ckpt" not in typed and typed.keys() & {"detections", "data.detections"}:
        config = results_config(typed)
        from espalier.diagnosis.other_detector import evaluate_results

        return evaluate_results(config)

    checkpoint, catalog, typed = read_request(arguments)
    config = evaluation_config(checkpoint.config, catalog, typed)
    from espalier.training.lifecycle import evaluate

    return evaluate(config, checkpoint, config["split"])
