# How `oshot-sga adapt` trains any student. It sets the length and the picture sizes itself.
VERSION: 2
SEED: 0
INPUT:
  STRONG_VIEW: 0.25
DATALOADER:
  NUM_WORKERS: 0
SOLVER:
  OPTIMIZER: relative_adamw
  BASE_LR: 0.002
  WEIGHT_DECAY: 0.0
  IMS_PER_BATCH: 1
  REFERENCE_WORLD_SIZE: 1
  LR_SCHEDULER_NAME: WarmupCosineLR
  STEPS: ()
  WARMUP_ITERS: 30
  WARMUP_FACTOR: 0.03
  CHECKPOINT_PERIOD: 250
  AMP:
    ENABLED: True
