# FULL-OSHOT without the views.
_BASE_: ../full_oshot.yaml
META:
  VIEWS: ("plain",)
