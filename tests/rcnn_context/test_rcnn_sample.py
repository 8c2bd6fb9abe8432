"""The built-in sample, a little shortened."""

from tests.running import metrics, run


def test_on_the_sample_context_beats_the_best_nms():
    run("train", "experiment=rcnn_context", "run.dir=run", "logger=csv", "model.rescoring.boosted.trees=[5]")
    assert metrics("run")["test/map50"] >= 0.70
    assert metrics("run")["test/map50_structured"] > metrics("run")["test/map50_nms"]
