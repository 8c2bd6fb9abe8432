"""Name-only classes: those that a detector finds from their names, with a text-image model."""
