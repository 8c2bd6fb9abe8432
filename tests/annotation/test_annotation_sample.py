"""The built-in sample, a little shortened."""

from tests.running import metrics, run


def test_on_the_sample_hidden_tags_come_back():
    run(
        "train",
        "experiment=annotation",
        "run.dir=run",
        "logger=csv",
        "trainer.max_epochs=6",
        "model.completion.first_tags=[2]",
    )
    assert metrics("run")["test/completion_recall"] >= 0.70
