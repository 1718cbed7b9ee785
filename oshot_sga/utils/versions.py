"""Refusing a torch that is too old. pip is not told: a new torch would break Detectron2."""

import torch

if torch.__version__ < "2.3":
    raise ImportError(
        f"oshot-sga needs torch 2.3 or later, and this is {torch.__version__}. Upgrade torch and "
        "torchvision, then build Detectron2 again."
    )
