# Log to Weights & Biases, as well as to metrics.csv.
_target_: espalier.training.loggers.WandbLogger
mode: offline  # offline writes to the run folder and sends nothing. online needs `wandb login` first
project: espalier
entity: null   # the wandb user or team. Default: that of your login
