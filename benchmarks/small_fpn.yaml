# Over baseline and sizes/cpu: a small FPN of stock parts, for benchmarks/fold.py to export.
MODEL:
  BACKBONE:
    NAME: build_resnet_fpn_backbone
  RESNETS:
    OUT_FEATURES: [res3, res4, res5]
  FPN:
    IN_FEATURES: [res3, res4, res5]
    OUT_CHANNELS: 128
  ANCHOR_GENERATOR:
    SIZES: [[32], [64], [128], [256]]
  RPN:
    IN_FEATURES: [p3, p4, p5, p6]
  ROI_HEADS:
    NAME: StandardROIHeads
    IN_FEATURES: [p3, p4, p5]
  ROI_BOX_HEAD:
    NAME: FastRCNNConvFCHead
    NUM_FC: 2
    FC_DIM: 512
    POOLER_RESOLUTION: 7
SOLVER:
  MAX_ITER: 4000
META:
  START: 1.0
