"""`hf://timm/NAME` as a MODEL.WEIGHTS that any Detectron2 checkpointer can load."""

import re
from typing import IO, Any

import torch
from detectron2.utils.file_io import PathHandler, PathManager

from oshot_sga.utils.errors import UserError
from oshot_sga.utils.files import atomic_write

HUB = "hf://"

#: From torchvision's names for a ResNet to Detectron2's, applied in order.
_RESNET_NAMES = (
    (r"^(conv1|bn1)", r"stem.\1"),
    (r"^layer(\d)", lambda match: f"res{int(match[1]) + 1}"),
    (r"bn(\d)", r"conv\1.norm"),
    (r"downsample\.0", "shortcut"),
    (r"downsample\.1", "shortcut.norm"),
)


def is_backbone_only(weights: str) -> bool:
    """Whether a MODEL.WEIGHTS names published backbone weights rather than somebody's detector."""
    return weights.startswith((HUB, "detectron2://ImageNetPretrained/"))


def from_timm(state: dict[str, torch.Tensor]) -> dict:
    """A timm or torchvision ResNet, or a timm ViT, as a Detectron2 checkpoint."""
    if "layer1.0.conv1.weight" not in state:
        model = {f"transformer.{k}": v for k, v in state.items() if not k.startswith("head.")}
    else:
        model = {}
        for name, tensor in state.items():
            for pattern, replacement in _RESNET_NAMES:
                name = re.sub(pattern, replacement, name)  # type: ignore[call-overload]
            if not name.startswith("fc.") and not name.endswith("num_batches_tracked"):
                model[name] = tensor
    return {"model": model, "__author__": "timm", "matching_heuristics": True}


class HubHandler(PathHandler):
    """Downloads a model's safetensors file once, and keeps it converted in the hub's cache."""

    def _get_supported_prefixes(self) -> list[str]:
        return [HUB]

    def _get_local_path(self, path: str, **kwargs: Any) -> str:
        from huggingface_hub import cached_assets_path, hf_hub_download
        from safetensors.torch import load_file

        repository = path.removeprefix(HUB)
        converted = cached_assets_path("oshot_sga", repository) / "backbone.pth"
        if not converted.exists():
            try:
                downloaded = hf_hub_download(repository, "model.safetensors")
            except (OSError, ValueError) as error:
                raise UserError(
                    f"{path} could not be downloaded: {error}\nOffline, fetch its "
                    "model.safetensors elsewhere and give that file as MODEL.WEIGHTS."
                ) from error
            with atomic_write(converted) as file:
                torch.save(from_timm(load_file(downloaded)), file)
        return str(converted)

    def _open(self, path: str, mode: str = "r", buffering: int = -1, **kwargs: Any) -> IO:
        return PathManager.open(self._get_local_path(path), mode)


PathManager.register_handler(HubHandler())
# iopath's telemetry fails on first use and prints a traceback that looks like ours.
if hasattr(PathManager, "set_logging"):
    PathManager.set_logging(False)
