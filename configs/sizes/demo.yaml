# What `oshot-sga demo` merges over baseline and sizes/cpu, for its 128-pixel scenes.
MODEL:
  ANCHOR_GENERATOR:
    SIZES: [[32, 48, 64]]
  RPN:
    POST_NMS_TOPK_TEST: 32
  ROI_HEADS:
    BATCH_SIZE_PER_IMAGE: 24
  ROI_BOX_HEAD:
    POOLER_RESOLUTION: 4
INPUT:
  MIN_SIZE_TRAIN: (128,)
  MIN_SIZE_TEST: 128
SOLVER:
  MAX_ITER: 600
META:
  START: 1.0
