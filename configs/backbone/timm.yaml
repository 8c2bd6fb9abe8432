# backbone=NAME is short for backbone=timm backbone.name=NAME.
_target_: espalier.backbones.timm_models.TimmBackbone
name: vit_small_patch14_dinov2.lvd142m
weights: pretrained  # from the Hugging Face hub; or a file; or none

sample:
  name: test_resnet
