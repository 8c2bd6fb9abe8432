"""`espalier eval detections=`: the metrics and the report for another detector's results."""

from pathlib import Path

from espalier.checkpoints.run_folder import EVALUATION_OUTPUTS, RunFolder
from espalier.diagnosis.box_advice import Training
from espalier.diagnosis.boxes import diagnose_boxes
from espalier.diagnosis.results import write_results
from espalier.io.console import say
from espalier.loading.data_sets import ScoredResults
from espalier.metrics.detection import DetectionEvaluator
from espalier.report.sections import Evaluation, in_split
from espalier.settings.components import Config, build

HEADLINE_KEYS = ("test/map50", "test/map50_11pt", "test/map")


def evaluate_results(config: Config) -> RunFolder:
    """`configs/eval_results.yaml` describes the config."""
    with RunFolder.claimed(config["run"]["dir"], "eval-results", "eval", EVALUATION_OUTPUTS) as folder:
        results: ScoredResults = build(config["data"], "data", detections=Path(config["detections"]))
        say(f"Scoring {len(results.detections.scores):,} detections in {len(results.records):,} images.")
        tree = build(config["model"], "model", results=results, data_root=Path(config["data"]["root"]))

        scores = DetectionEvaluator(results.records, results.detections, results.classes, results.protocol).score()
        evaluation = Evaluation(in_split("test", scores.all_metrics()), HEADLINE_KEYS, [])
        evaluation = evaluation.before(diagnose_boxes("test", scores, config["threshold"], tree, Training()))
        folder.write_config(config)
        write_results(folder, Path(config["detections"]).name, config, evaluation, curves=[], marks={})
    return folder
