"""Pictures with predictions, for the report and for wandb."""

from collections.abc import Callable, Iterator, Mapping

import torch
from torch import Tensor

from espalier.components import shipped_config
from espalier.pictures import Fit, paint_all, read_record_picture
from espalier.records import Records
from espalier.report.sections import Gallery
from yolo9000.head import WordTreeHead
from yolo9000.naming import NamingSettings, ObjectNamer, draw_objects

PICTURES = 8  # from each set
LONGEST_SIDE = 640


def galleries(
    extract: Callable[[Tensor], Tensor],
    head: WordTreeHead,
    nodes: Mapping[str, int],
    sets: Mapping[str, Records],
    size: int,
    fit: Fit,
) -> Iterator[Gallery]:
    """Evenly spaced pictures of each set that has any, drawn as `predict.py` draws them by default."""
    defaults = shipped_config("predictor/yolo9000")
    namer = ObjectNamer(head, nodes, NamingSettings(**{key: defaults[key] for key in NamingSettings.model_fields}))
    for title, records in sets.items():
        shown = []
        for record in records.take(range(0, len(records), max(1, len(records) // PICTURES))[:PICTURES]):
            picture = read_record_picture(records.root, record, size)
            images, placements = paint_all([picture], size, fit)
            features = extract(torch.from_numpy(images).to(head.anchors.device))
            drawn = draw_objects(picture, namer(features, placements, [picture.size])[0])
            drawn.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
            labels = record.labels or [box.label for box in record.boxes if not box.ignore]
            truth = sorted({head.tree.names[nodes[label]] for label in labels})
            shown.append((drawn, f"{record.file}. Truth: {', '.join(truth) or 'nothing'}"))
        if shown:
            yield Gallery(title, shown)
