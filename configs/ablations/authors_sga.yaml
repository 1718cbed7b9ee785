# An overlay for any SGA config: the authors' discriminators, which need large pictures.
SGA:
  DISCRIMINATOR: deep
  DISCRIMINATOR_RATE: 1.0
