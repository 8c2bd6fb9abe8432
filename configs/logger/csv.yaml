# No wandb. The curves go only to metrics.csv, which every run writes.
{}
