# Lightning callbacks, each under a name of your choice. docs/extending.md shows how to add one.
curves:  # logs the loss terms, the learning rate, the speed and the validation metrics
  _target_: espalier.training.curves.Curves
  every_n_steps: 50  # a short run logs more often
saving:  # writes last.ckpt after each validation, and best.ckpt when val/score is the highest so far
  _target_: espalier.training.saving.Saving
  every_minutes: 30  # also write last.ckpt this often
