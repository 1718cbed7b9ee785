# Detectron2's own ImageNet ResNet-50, which the papers' code starts from.
# For ResNet-101, add MODEL.WEIGHTS detectron2://ImageNetPretrained/MSRA/R-101.pkl.
MODEL:
  WEIGHTS: detectron2://ImageNetPretrained/MSRA/R-50.pkl
  PIXEL_MEAN: [103.53, 116.28, 123.675]
  PIXEL_STD: [1.0, 1.0, 1.0]
  RESNETS:
    STRIDE_IN_1X1: True
INPUT:
  FORMAT: BGR
