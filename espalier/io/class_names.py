"""The same class under the spellings of different data sets."""

_VOC_SPELLINGS = {
    "aeroplane": "airplane",
    "diningtable": "dining table",
    "motorbike": "motorcycle",
    "pottedplant": "potted plant",
    "sofa": "couch",
    "tvmonitor": "tv",
}


def coco_name(label: str) -> str:
    """The label as COCO would spell it: in lower case, with spaces, and `airplane` for VOC's `aeroplane`."""
    name = label.casefold().replace("_", " ")
    return _VOC_SPELLINGS.get(name, name)
