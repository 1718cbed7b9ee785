# OSHOT: pretrain with the rotation task, and adapt to each test picture through it.
_BASE_: baseline.yaml
MODEL:
  META_ARCHITECTURE: RotationRCNN
TEST:
  ADAPT:
    METHOD: rotation
