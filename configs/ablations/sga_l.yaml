# SGA without progressive sampling.
_BASE_: ../sga.yaml
SGA:
  SAMPLING: False
