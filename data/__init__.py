"""File formats to records, and records to batches. Installed as `espalier.data`."""
