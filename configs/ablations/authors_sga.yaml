# An overlay for any SGA config: the authors' discriminators and gradient reversal.
SGA:
  DISCRIMINATOR: deep
  DISCRIMINATOR_RATE: 1.0
  OVERSHOOT: True
