"""From records to batches: splits, the integrity check, samplers and the feature cache."""
