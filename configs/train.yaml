defaults:
  - _self_
  - data: null
  - model: null
  - backbone: null
  - trainer: default
  - callbacks: default
  - logger: wandb
  - experiment: yolo9000
  - debug: null

format: 3         # of this config. One that an earlier release saved is brought up to date
experiment: null  # filled in with the experiment's name
recipe: null      # full once data is named, else sample. Any `sample:` block holds what differs under the latter
seed: 0
init_from: null   # a checkpoint whose weights start this run
metric: val/score # what each job of a --multirun returns to the sweeper
run:
  dir: null       # default: runs/<experiment>-<time>. Name an unfinished run's folder to resume it
cache:
  dir: null       # default: the user's cache folder
