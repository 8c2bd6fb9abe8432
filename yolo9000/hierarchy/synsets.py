"""The WordNet 3.0 meaning of each COCO and VOC class."""

import re

from espalier.io.class_names import coco_name

SYNSET_ID = re.compile(r"n\d{8}")

# In COCO's order, which darknet's map files rely on.
COCO_SYNSETS = {
    "person": "n00007846",
    "bicycle": "n02834778",
    "car": "n02958343",
    "motorcycle": "n03790512",
    "airplane": "n02691156",
    "bus": "n02924116",
    "train": "n04468005",
    "truck": "n04490091",
    "boat": "n02858304",
    "traffic light": "n06874185",
    "fire hydrant": "n03346898",
    "stop sign": "n06794110",  # WordNet has only "street sign"
    "parking meter": "n03891332",
    "bench": "n02828884",
    "bird": "n01503061",
    "cat": "n02121620",
    "dog": "n02084071",
    "horse": "n02374451",
    "sheep": "n02411705",
    "cow": "n02402425",  # cattle of either sex
    "elephant": "n02503517",
    "bear": "n02131653",
    "zebra": "n02391049",
    "giraffe": "n02439033",
    "backpack": "n02769748",
    "umbrella": "n04507155",
    "handbag": "n02774152",
    "tie": "n03815615",  # necktie
    "suitcase": "n02773838",
    "frisbee": "n03397947",
    "skis": "n04228054",
    "snowboard": "n04251791",
    "sports ball": "n02778669",
    "kite": "n03621473",  # the toy
    "baseball bat": "n02799175",
    "baseball glove": "n02800213",
    "skateboard": "n04225987",
    "surfboard": "n04363559",
    "tennis racket": "n04409806",
    "bottle": "n02876657",
    "wine glass": "n04592099",
    "cup": "n03147509",
    "fork": "n03383948",
    "knife": "n03623556",
    "spoon": "n04284002",
    "bowl": "n02880940",
    "banana": "n07753592",
    "apple": "n07739125",
    "sandwich": "n07695965",
    "orange": "n07747607",  # the fruit
    "broccoli": "n07714990",
    "carrot": "n07730207",
    "hot dog": "n07697537",
    "pizza": "n07873807",
    "donut": "n07639069",
    "cake": "n07628870",
    "chair": "n03001627",
    "couch": "n04256520",
    "potted plant": "n11536230",
    "bed": "n02818832",
    "dining table": "n03201208",
    "toilet": "n04446521",  # the fixture
    "tv": "n04405907",  # the receiver
    "laptop": "n03642806",
    "mouse": "n03793489",  # the device
    "remote": "n04074963",
    "keyboard": "n03085013",
    "cell phone": "n02992529",
    "microwave": "n03761084",
    "oven": "n03862676",
    "toaster": "n04442312",
    "sink": "n04223580",
    "refrigerator": "n04070727",
    "book": "n02870092",
    "clock": "n03046257",
    "vase": "n04522168",
    "scissors": "n04148054",
    "teddy bear": "n04399382",
    "hair drier": "n03483316",
    "toothbrush": "n04453156",
}
VOC_CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable", "dog"),
    *("horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor"),
)


def synset_of(label: str) -> str:
    """The WordNet id of a COCO or VOC class. Any other label is returned as it is."""
    return COCO_SYNSETS.get(coco_name(label), label)
