"""Weights by address: `hf://timm/NAME` for a backbone, `hf://OWNER/NAME` for a whole detector."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import IO, Any

import torch
from detectron2.utils.file_io import PathHandler, PathManager

from oshot_sga.checkpoint.layouts import from_timm
from oshot_sga.config.layers import HUB
from oshot_sga.utils.errors import UserError
from oshot_sga.utils.files import atomic_write

logger = logging.getLogger(__name__)


def is_hub_detector(weights: str) -> bool:
    """Whether weights to detect with name a Hugging Face model, on the hub or in a folder."""
    if weights.startswith(HUB):
        return not weights.startswith(f"{HUB}timm/")
    return bool(weights) and "://" not in weights and Path(weights).is_dir()


def hub_folder(weights: str) -> Path:
    """The folder of a Hugging Face detector: downloaded once, and without pickles or code."""
    folder = _download(weights) if weights.startswith(HUB) else Path(weights)
    if not (folder / "config.json").is_file():
        raise UserError(
            f"{weights} has no config.json, so it is not a Hugging Face model. For a Detectron2 "
            "model, give the weights file itself."
        )
    return folder


@cache  # the hub is asked once whether it has a newer one
def _download(weights: str) -> Path:
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    name, wanted = weights.removeprefix(HUB), ["*.json", "*.txt", "*.safetensors"]
    with _downloading(weights, "fetch its folder elsewhere and give that as the weights"):
        if not try_to_load_from_cache(name, "config.json"):
            files = snapshot_download(name, allow_patterns=wanted, dry_run=True)
            size = sum(file.file_size or 0 for file in files if file.will_download)
            logger.warning("Downloading %s, once: %d MB", weights, size / 1e6)
        return Path(snapshot_download(name, allow_patterns=wanted))


def local_path(weights: str) -> Path:
    """A weights file on this machine, downloaded first if it is an address."""
    with _downloading(weights, "fetch it elsewhere and give the file"):
        return Path(PathManager.get_local_path(weights))


@contextmanager
def _downloading(address: str, offline_advice: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # each HTTP library has errors of its own
        raise UserError(
            f"{address} could not be downloaded: {error}\nTry again, or {offline_advice}."
        ) from error


class HubHandler(PathHandler):
    """Lets any Detectron2 checkpointer load a timm backbone. It is converted once."""

    def _get_supported_prefixes(self) -> list[str]:
        return [HUB]

    def _get_local_path(self, path: str, **kwargs: Any) -> str:
        from huggingface_hub import cached_assets_path, hf_hub_download
        from safetensors.torch import load_file

        repository = path.removeprefix(HUB)
        converted = cached_assets_path("oshot_sga", repository) / "backbone.pth"
        if not converted.exists():
            advice = "fetch its model.safetensors elsewhere and give that file as MODEL.WEIGHTS"
            with _downloading(path, advice):
                state = load_file(hf_hub_download(repository, "model.safetensors"))
            with atomic_write(converted) as file:
                torch.save(from_timm(state), file)
        return str(converted)

    def _open(self, path: str, mode: str = "r", buffering: int = -1, **kwargs: Any) -> IO:
        return PathManager.open(self._get_local_path(path), mode)


PathManager.register_handler(HubHandler())
# iopath's telemetry fails on first use and prints a traceback that looks like ours.
if hasattr(PathManager, "set_logging"):
    PathManager.set_logging(False)
