# Faster R-CNN on the source alone, as the SGA paper sets it up.
_BASE_: ../baseline.yaml
MODEL:
  WEIGHTS: hf://timm/resnet101.tv_in1k
  BACKBONE:
    FREEZE_AT: 1  # or res2 would have nothing to align
  RESNETS:
    DEPTH: 101
  ROI_HEADS:
    BATCH_SIZE_PER_IMAGE: 128
    NMS_THRESH_TEST: 0.3
DATASETS:
  TEST: ()
SOLVER:
  MAX_ITER: 100000
META:
  START: 1.0
