# Settings that have no effect beside another one. Typing one is refused, so that no ablation measures nothing.
rules:
  - when: model.frozen
    is: true
    idle: [model.backbone_rate, model.layer_decay]
    because: the backbone does not learn. Set model.frozen=false
  - when: model.head
    is: kernel
    idle: [data.size, data.cropping, data.custom_augmentation, model.optimizer, model.regions]
    because: that head takes no steps, and sees whole images at the sizes of model.kernel.views
  - when: model.head
    is: softmax
    idle: [model.kernel, model.completion.implications]
    because: that head has no kernel
  - when: data.labels_per_box
    is: 0
    idle: [data.max_label_classes, model.teacher]
    because: no label-only images are read
  - when: model.tree
    is: none
    idle: [model.senses]
    because: a flat tree needs no WordNet
  - when: model.anchors
    is: null
    idle:
      - model.start_objectness
      - model.loss.spread
      - model.loss.coordinates
      - model.loss.object_scale
      - model.loss.background_scale
      - model.loss.prior_scale
      - model.loss.prior_images
      - model.loss.ignore_iou
      - model.loss.match_anchors
      - model.loss.rescore
      - model.loss.favour_small_boxes
    because: the anchor-free head has a loss of its own
  - &windows
    when: data.fit
    is: stretch
    idle:
      - data.window
      - data.balance
      - data.augmentation.zoom
      - data.augmentation.vertical_flip
      - data.augmentation.quarter_turns
      - data.augmentation.mosaic
    because: training sees whole images, as in darknet. Set data.fit=area
  - <<: *windows
    is: letterbox
  - when: model.images
    is: false
    idle: [backbone, model.size, model.rescoring.visual]
    because: no image is opened
