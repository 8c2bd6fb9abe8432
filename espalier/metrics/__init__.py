"""Evaluators. They take predictions and records, and know no model."""
