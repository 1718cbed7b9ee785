# A teacher labels the target pictures, and MODEL.WEIGHTS goes on learning from strong views of them.
# The checkpoint fixes the architecture. MODEL.META_ARCHITECTURE SGARCNN adds SGA's losses.
_BASE_: baseline.yaml
SELF_TRAINING:
  ENABLED: True
DATASETS:
  TRAIN: ()
  TEST: ()
SOLVER:
  MAX_ITER: 20000
  STEPS: (15000,)
  AVERAGE_SPAN: 0.125
META:
  START: 1.0
