"""The Lightning side of a run: trainer, callbacks and loggers."""
