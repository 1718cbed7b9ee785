"""Opening a weights file so that it can build tensors, arrays and built-in types, and no more."""

import codecs
import logging
import pickle
import threading
from collections import OrderedDict
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile, is_zipfile

import numpy as np
import torch
from safetensors.torch import load_file

from oshot_sga.checkpoint.layouts import from_timm
from oshot_sga.utils.errors import UserError

logger = logging.getLogger(__name__)

#: Below this version, a crafted file can get past `weights_only` (CVE-2026-24747).
_SAFE_TORCH = "2.10"

#: What NumPy's arrays and scalars are pickled as. A trainer's best score is often one.
_NUMPY: dict[str, Any] = {
    "_codecs.encode": codecs.encode,
    "numpy.dtype": np.dtype,
    "numpy.ndarray": np.ndarray,
    **{
        f"numpy.{core}.{name}": builder
        for core in ("core", "_core")
        for name, builder in {
            "multiarray._reconstruct": np.empty(0).__reduce__()[0],
            "multiarray.scalar": np.float64(0).__reduce__()[0],
            "numeric._frombuffer": np.empty(1).__reduce_ex__(5)[0],
        }.items()
    },
}
_ALLOWING = threading.Lock()  # torch has one list of allowed classes for the whole process


def read_file(path: Path, name: str) -> dict:
    """All that the file holds, with its weights under `model`. `name` is for messages."""
    try:
        if path.suffix == ".safetensors":
            return from_timm(load_file(path))
        data = _read_pickle(path) if path.suffix == ".pkl" else _read_torch(path)
        if "layer1.0.conv1.weight" in data:
            return from_timm(data)
        return data if "model" in data else {"model": data}
    except BadZipFile as error:
        raise UserError(f"{name} is damaged ({error}). Copy or download it again.") from error
    except Exception as error:  # a damaged pickle can raise anything
        raise UserError(
            f"{name} is damaged, is not a checkpoint, or holds more than tensors and built-in "
            f"types, which is refused because loading it could run code ({type(error).__name__})."
        ) from error


def _read_torch(path: Path) -> dict:
    if zipped := is_zipfile(path):
        _check_checksums(path)
    if torch.__version__ < _SAFE_TORCH:
        logger.warning(
            "Under torch %s, a crafted .pth file can run code. Load only files that you trust, "
            "or upgrade to %s.",
            torch.__version__,
            _SAFE_TORCH,
        )
    number_types = {type(np.dtype(code)) for code in "?bhilqBHILQefdU"}
    allowed: list[Any] = [*number_types, *((builder, name) for name, builder in _NUMPY.items())]
    with _ALLOWING:
        already = torch.serialization.get_safe_globals()  # the host's, which must stay
        with torch.serialization.safe_globals([x for x in allowed if x not in already]):
            return torch.load(path, map_location="cpu", weights_only=True, mmap=zipped)


def _check_checksums(path: Path) -> None:
    """torch writes a checksum for every tensor, but never reads one."""
    with ZipFile(path) as archive:
        has_them = any(member.CRC for member in archive.infolist())  # it can be told not to
        if has_them and (member := archive.testzip()):
            raise BadZipFile(f"{member} fails its checksum")


def _read_pickle(path: Path) -> dict:
    with path.open("rb") as file:
        data = _ArrayUnpickler(file, encoding="latin1").load()
    if "model" in data:
        return data
    blobs = {k: v for k, v in data.get("blobs", data).items() if not k.endswith("_momentum")}
    return {"model": blobs, "__author__": "Caffe2", "matching_heuristics": True}


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return (_NUMPY | {"collections.OrderedDict": OrderedDict})[f"{module}.{name}"]
