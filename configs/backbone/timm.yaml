# Any model of the timm library. backbone=NAME is short for backbone=timm backbone.name=NAME.
_target_: espalier.backbones.timm_models.TimmBackbone
name: vit_small_patch14_dinov2.lvd142m  # DINOv2-small
weights: pretrained  # pretrained (from the Hugging Face hub), a file of weights, or none for a random start

sample:
  name: test_resnet
