# SGA without progressive sampling and the hardness loss.
_BASE_: sga_l.yaml
SGA:
  HARDNESS_WEIGHT: 0.0
