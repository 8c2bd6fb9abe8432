"""Bringing a stored config, from a run's `config.yaml` or from a checkpoint, up to the present format.

A setting that came later gets the value that describes how the earlier format worked.
"""

from espalier.settings.components import Config

FORMAT_VERSION = 3
# Formats 1 and 2 wrote these into `config.yaml`. Format 3 writes the name of the config file instead.
OLD_IMPORT_PATHS = {
    "annotation.module.Annotation": "model/annotation",
    "annotation.vgg.Vgg": "backbone/vgg19",
    "espalier.backbones.timm_models.TimmBackbone": "backbone/timm",
    "espalier.data.joint.JointDataModule": "data/coco_imagenet",
    "espalier.data.labels_module.LabelDataModule": "data/imagenet",
    "espalier.data.results_module.ResultsDataModule": "data/results",
    "espalier.data.tags_module.TagDataModule": "data/tags",
    "espalier.data.voc_module.VocDataModule": "data/voc",
    "rcnn_context.alexnet.AlexNet": "backbone/alexnet",
    "rcnn_context.module.RcnnContext": "model/rcnn_context",
    "rcnn_context.rescore_module.Rescore": "model/rescore",
    "yolo9000.classifier_module.TreeClassifier": "model/darknet19",
    "yolo9000.darknet19.Darknet19": "backbone/darknet19",
    "yolo9000.darknet_network.CfgNetwork": "backbone/darknet",
    "yolo9000.module.Yolo9000": "model/yolo9000",
}


def migrate_config(config: Config, version: int) -> None:
    """Change `config`, which has the format `version`, in place."""
    if version < FORMAT_VERSION:
        _replace_import_paths(config)
    if version < 2:
        _from_1(config)
    if version < 3:
        _from_2(config)


def add_missing(group: Config, **values: object) -> None:
    for key, value in values.items():
        group.setdefault(key, value)


def _replace_import_paths(config: Config) -> None:
    for group in ("data", "model", "backbone"):
        if group in config:
            target = config[group]["_target_"]
            config[group]["_target_"] = OLD_IMPORT_PATHS.get(target, target)


def _from_1(config: Config) -> None:
    data = config["data"]
    model = config["model"]
    add_missing(config["trainer"], freeze_batch_norm=False, compile=False)
    if data["_target_"] == "data/coco_imagenet":
        add_missing(data, box_format=None, year=None)
    if model["_target_"] == "model/yolo9000":
        add_missing(model, senses=None, frozen=False, backbone_rate=1, neck=None)
        add_missing(model["loss"], positives=1, spread=0, coordinates="squares")


def _from_2(config: Config) -> None:
    add_missing(config["trainer"], sync_batchnorm=False, max_minutes=None)
    _data_from_2(config["data"])
    _model_from_2(config["model"])
    if config["model"]["_target_"] == "model/rescore":
        backbone = {"_target_": "backbone/timm", "name": "vit_small_patch14_dinov2.lvd142m", "weights": "pretrained"}
        config["backbone"] = backbone  # it stays unused

    data = config["data"]
    if config["model"].get("frozen") and "augmentation" in data:  # these had no effect on cached feature maps
        data["augmentation"] |= {"hue": 0, "saturation": 1, "exposure": 1}
        data["train_sizes"] = [data["size"]]


def _data_from_2(data: Config) -> None:
    name = data["_target_"]
    if name.startswith("data/"):
        add_missing(data, draw="plain")
    if name in ("data/coco_imagenet", "data/imagenet", "data/tags", "data/voc"):
        add_missing(data, base_batch_size=64 if data["batch_size"] == "auto" else data["batch_size"])
    if name in ("data/coco_imagenet", "data/imagenet", "data/tags"):
        add_missing(data, custom_augmentation=None)
    if name == "data/coco_imagenet":
        add_missing(data, window=1, balance=0)
        add_missing(data["augmentation"], zoom=1, vertical_flip=0, quarter_turns=False, mosaic=0)
    if name in ("data/coco_imagenet", "data/results", "data/tags", "data/voc"):
        add_missing(data, custom_reader=None)


def _model_from_2(model: Config) -> None:
    name = model["_target_"]
    if name.startswith("model/") and "optimizer" in model:
        add_missing(model["optimizer"], small_batch_power=1)
        add_missing(model, custom_loss=None)
    if name == "model/annotation":
        add_missing(model, text_model=None)
        add_missing(model["kernel"], dimensions=None)
        add_missing(model["completion"], implications=[0], least_gain=0)
    if name in ("model/rcnn_context", "model/rescore"):
        rescoring = model["rescoring"]
        add_missing(rescoring, stacked={"nms_iou": [1.0], "c": [0.1, 1]}, visual={"nms_iou": [1.0, 0.5], "c": [0.3, 1]})
        add_missing(rescoring["structured"], ranking=["greedy"])
    if name == "model/rcnn_context":
        add_missing(model["candidates"], softmax_weight=0)
    if name == "model/rescore":
        add_missing(model, images=False, size=336)
    if name == "model/yolo9000":
        add_missing(model, start_objectness=None, layer_decay=1, text_model=None, teacher=None)
        if model["neck"]:
            add_missing(model["neck"], depths=1, fine_width=None)
