"""Cross-domain object detection for Detectron2."""
