"""The detector and its parts. Importing this fills Detectron2's registries."""

from oshot_sga.modeling.acceleration import accelerate
from oshot_sga.modeling.alignment import StageAligner, stage_shapes
from oshot_sga.modeling.inner_loop import InnerLoop, Step
from oshot_sga.modeling.meta import MetaPhase
from oshot_sga.modeling.pseudo_boxes import PseudoBoxes
from oshot_sga.modeling.rcnn import SGARCNN, CrossDomainRCNN, RotationRCNN, RotationSGARCNN
from oshot_sga.modeling.roi_heads import CrossDomainRes5ROIHeads
from oshot_sga.modeling.rotation import RotationHead
from oshot_sga.modeling.vit import ViTBackbone

__all__ = [
    "SGARCNN",
    "CrossDomainRCNN",
    "CrossDomainRes5ROIHeads",
    "InnerLoop",
    "MetaPhase",
    "PseudoBoxes",
    "RotationHead",
    "RotationRCNN",
    "RotationSGARCNN",
    "StageAligner",
    "Step",
    "ViTBackbone",
    "accelerate",
    "stage_shapes",
]
