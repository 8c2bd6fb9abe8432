"""How tags are scored, and how validation chooses the settings of completion."""
