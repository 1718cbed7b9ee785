# The SGA paper's schedule for KITTI and UA-DETRAC.
SOLVER:
  MAX_ITER: 30000
  STEPS: ()
SGA:
  EPOCH: 0.3333
