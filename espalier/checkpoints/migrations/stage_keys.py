"""Formats 1 and 2 kept a stage's progress under the titles of its progress bars. Format 3 has keys for that."""

_KEY_OF_TITLE = {
    "Candidates": "candidates",
    "Features of the training pictures": "training_features",
    "Features of the true boxes": "positives",
    "Features of the validation pictures": "validation_features",
}


def migrate_stage_key(key: str) -> str:
    """A key is a name, and perhaps a colon and the number of items."""
    name, colon, count = key.partition(":")
    return f"{_KEY_OF_TITLE.get(name, name)}{colon}{count}"
