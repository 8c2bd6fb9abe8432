"""Ranks, launchers, devices and signals."""
