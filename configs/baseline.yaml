# Faster R-CNN on the source alone, as the FULL-OSHOT paper sets it up. The other configs build on it.
VERSION: 2
SEED: 0
MODEL:
  META_ARCHITECTURE: CrossDomainRCNN
  WEIGHTS: hf://timm/resnet50.tv_in1k
  PIXEL_MEAN: [123.675, 116.28, 103.53]
  PIXEL_STD: [58.395, 57.12, 57.375]
  RESNETS:
    DEPTH: 50
    STRIDE_IN_1X1: False
  ANCHOR_GENERATOR:
    SIZES: [[128, 256, 512]]
  RPN:
    BOUNDARY_THRESH: 0
    SMOOTH_L1_BETA: 0.1111
    POST_NMS_TOPK_TEST: 300
  ROI_HEADS:
    NAME: CrossDomainRes5ROIHeads
    NUM_CLASSES: 20
  ROI_BOX_HEAD:
    SMOOTH_L1_BETA: 1.0
INPUT:
  FORMAT: RGB
  MIN_SIZE_TRAIN: (600,)
  MIN_SIZE_TEST: 600
DATASETS:
  TRAIN: ("voc2007_trainval", "voc2012_trainval")
  TEST: ("clipart_test",)
DATALOADER:
  NUM_WORKERS: 2
SOLVER:
  IMS_PER_BATCH: 1
  BASE_LR: 0.001
  MAX_ITER: 70000
  STEPS: (50000,)
  WARMUP_ITERS: 500
  WARMUP_FACTOR: 0.3333
  BIAS_LR_FACTOR: 2.0
  WEIGHT_DECAY_BIAS: 0.0
META:
  START: 0.857143  # iteration 60,000; nothing changes there, but Tran-Baseline can branch off
TEST:
  ADAPT:
    METHOD: none
