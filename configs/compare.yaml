# espalier compare RUN RUN... [key=value ...]
#
# Compares finished runs or evaluations. A folder that holds runs, such as that of a sweep, stands for all of them.
# It prints one table, with the settings that differ and the metrics, and writes that to comparison.csv. A report.html
# also overlays the runs' curves. A run that was tested on the same images as the best one gets a 95% interval for its
# difference from that run.

metric: val/score  # ranks the runs. Evaluations lack it, and rank by their main metric
run:
  dir: null        # the folder to write to. Default: runs/compare-<time>
