"""The same class under the spellings of different data sets."""

_VOC_SPELLINGS = {
    "aeroplane": "airplane",
    "diningtable": "dining table",
    "motorbike": "motorcycle",
    "pottedplant": "potted plant",
    "sofa": "couch",
    "tvmonitor": "tv",
}


def usual_name(label: str) -> str:
    """COCO's spelling."""
    name = label.casefold().replace("_", " ")
    return _VOC_SPELLINGS.get(name, name)
