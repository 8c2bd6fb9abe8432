"""The few private names of libraries that we rely on. Each test fails if its library changes that name's meaning."""

import signal

import torch
from pytorch_lightning import LightningModule, Trainer

from espalier.training.trainer import _leave_signals_to_us


class NotesItsHandler(LightningModule):
    def test_step(self, batch):
        self.handler = signal.getsignal(signal.SIGTERM)


def test_lightning_installs_no_handler_for_sigterm():
    trainer = Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
    module = NotesItsHandler()
    _leave_signals_to_us(trainer)
    trainer.test(module, [0], verbose=False)
    assert module.handler == signal.getsignal(signal.SIGTERM)


def test_pytorch_says_whether_a_forked_process_has_lost_the_gpu():
    assert torch.cuda._is_in_bad_fork() is False
