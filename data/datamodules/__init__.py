"""From records to the batches of each method."""
