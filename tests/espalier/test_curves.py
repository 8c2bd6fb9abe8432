from pathlib import Path

from espalier.io.curves import read_curves
from espalier.training.loggers import CsvLogger


def test_a_loss_term_may_have_a_comma_in_its_name():
    logger = CsvLogger(Path("metrics.csv"), first_step=0)
    logger.log_metrics({"loss/x,y": 1.5, "loss/total": 2}, step=1)
    logger.log_metrics({"loss/x,y": 0.5, "loss/total": 1}, step=2)
    assert read_curves(Path("metrics.csv")) == [
        {"step": 1, "loss/x,y": 1.5, "loss/total": 2},
        {"step": 2, "loss/x,y": 0.5, "loss/total": 1},
    ]
