# espalier train experiment=NAME [data.root=FOLDER] [key=value ...]
#
# Trains a model, tests the weights that did best on validation, and writes a report.
# The experiment chooses a file from each of the groups data, model and backbone. Their settings are described there.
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

format: 3          # the version of this config's layout. A config.yaml of an earlier version is migrated when read
experiment: null   # filled in with the experiment's name
recipe: null       # full, or sample (a short run, set by the `sample:` blocks). Default: full if data is named
seed: 0            # fixes the starting weights, the drawn splits, the order of the images and their augmentation
init_from: null    # start from the weights of this checkpoint or run folder
metric: val/score  # the metric that each job of a --multirun returns to the sweeper
run:
  dir: null        # the run folder. Name that of an unfinished run to resume it. Default: runs/<experiment>-<time>
cache:
  dir: null        # where downloads and computed features are kept. Default: espalier in the user's cache folder
