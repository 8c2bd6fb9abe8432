"""The only reader of config: composition, overrides and validation."""
