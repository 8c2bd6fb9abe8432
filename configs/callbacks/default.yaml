curves:
  _target_: espalier.training.curves.Curves
  every_n_steps: 50
saving:
  _target_: espalier.training.saving.Saving
  every_minutes: 30
