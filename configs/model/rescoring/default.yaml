# Every rescorer is fitted on held-out images and reported. Cross-validation picks one value from each list.
use: best  # the one that validates best; or nms, soft_nms, structured, boosted, stacked or visual
folds: 4
nms:
  nms_iou: [1.0, 0.7, 0.6, 0.5, 0.45, 0.4, 0.35, 0.3, 0.25, 0.2, 0.1]  # 1 suppresses nothing
soft_nms:
  sigma: [0.1, 0.3, 0.5, 1]  # a smaller one lowers the scores of overlapping boxes more
structured:
  ranking: [marginals]  # by each box's probability; or greedy, the article's model
  nms_iou: [1.0, 0.5]   # of an NMS that comes first
  c: [0.1, 1]           # a larger one fits the held-out images more closely
boosted:
  nms_iou: [1.0]        # of an NMS that comes first
  trees: [200]
  depth: [2, 4]         # of each tree
stacked:                # the structured model, on the scores of the boosted one
  nms_iou: [1.0]
  c: [0.1, 1]
visual:                 # the structured model, with cues from the images
  nms_iou: [1.0, 0.5]
  c: [0.3, 1]
