# One discriminator, with cross-entropy.
_BASE_: baseline_b.yaml
SGA:
  FOCAL_EXPONENT: 0.0
