"""What a run stores: checkpoints, their migrations and the run folder."""
