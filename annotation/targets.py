"""The tags of a data set as a table."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from espalier.errors import UserError, some_of
from espalier.records import Records


def tag_table(records: Records, tags: Sequence[str]) -> csr_array:
    """(images, tags) in float32: 1 where the image has the tag. `tags` must hold all those of the records."""
    column_of_tag = {tag: column for column, tag in enumerate(tags)}
    column_of_class = np.array([column_of_tag.get(name, -1) for name in records.classes], int)
    classes, rows = records.labels.flat()
    columns = column_of_class[classes]
    if (columns < 0).any():
        new_tags = some_of(unknown_tags(records, tags))
        raise UserError(f"The data has tags that this run did not start with: {new_tags}. Choose another run.dir.")
    ones = np.ones(len(rows), np.float32)
    return csr_array((ones, (rows, columns)), shape=(len(records), len(tags)))


def unknown_tags(records: Records, tags: Sequence[str]) -> list[str]:
    """Those of the records that are not among `tags`, sorted."""
    return sorted(set(records.label_classes()) - set(tags))
