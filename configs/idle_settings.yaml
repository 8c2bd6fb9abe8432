# Settings that have no effect beside another one. Typing one is refused, so that no ablation measures nothing.
rules:
  - when: model.frozen
    is: true
    idle: [model.backbone_rate]
    because: the backbone does not learn. Set model.frozen=false
  - when: model.head
    is: kernel
    idle: [data.size, data.cropping, data.custom_augmentation, model.optimizer, model.regions]
    because: that head takes no steps, and sees whole images at the sizes of model.kernel.views
  - when: model.head
    is: softmax
    idle: [model.kernel]
    because: that head has no kernel
  - when: data.labels_per_box
    is: 0
    idle: [data.max_label_classes]
    because: no label-only images are read
  - when: model.tree
    is: none
    idle: [model.senses]
    because: a flat tree needs no WordNet
