# One discriminator, with a focal loss of fixed exponent.
_BASE_: sga_g.yaml
SGA:
  STAGES: ("res4",)
  FOCAL: fixed
