# SGA-S: align three stages to unlabelled pictures, guided by hardness, easy pairs first.
_BASE_: ablations/source_only.yaml
MODEL:
  META_ARCHITECTURE: SGARCNN
SGA:
  SAMPLING: True
