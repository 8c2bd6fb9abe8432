"""The Hydra configs. Installed as `espalier.configs`."""
