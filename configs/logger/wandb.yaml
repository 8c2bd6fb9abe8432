_target_: espalier.training.loggers.WandbLogger
mode: offline  # nothing is sent. online needs `wandb login` first
project: espalier
entity: null
