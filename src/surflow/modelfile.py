"""The model file: one safetensors file, with the model's structure as versioned JSON in its header."""

import hashlib
import json
from os import PathLike

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from .core import seeded
from .errors import SurflowError
from .files import replacing, require_file
from .registry import describe, rebuild

FORMAT = 1


def save(model: nn.Module, path: str | PathLike[str]) -> None:
    tensors = {name: value.detach().cpu().contiguous().clone() for name, value in model.state_dict().items()}
    like = next(value for name, value in model.named_buffers() if name.endswith("_like"))
    structure = json.dumps({"model": describe(model), "double": like.dtype == torch.float64})
    header = {"surflow_format": str(FORMAT), "structure": structure, "sha256": _digest(structure, tensors)}
    with replacing(path) as draft:
        draft.write_bytes(safetensors.torch.save(tensors, header))


def load(path: str | PathLike[str]) -> nn.Module:
    require_file(path)
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = file.metadata() or {}
            if "surflow_format" not in header:
                raise SurflowError("it is not a surflow model file")
            if int(header["surflow_format"]) > FORMAT:
                raise SurflowError(
                    f"it has format {header['surflow_format']}, and this surflow reads up to {FORMAT}. "
                    "Upgrade surflow"
                )
            # Copies, since a tensor that maps the file would change with it.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if header["sha256"] != _digest(header["structure"], tensors):
            raise SurflowError("it is damaged: its contents do not match its checksum")
        structure = json.loads(header["structure"])
        with seeded(0):  # building draws first values, which must not use up the caller's random numbers
            model = rebuild(structure["model"])
        model.to(torch.float64 if structure["double"] else torch.float32).load_state_dict(tensors)
    except SurflowError as error:
        raise SurflowError(f"Cannot load {path}: {str(error).rstrip('.')}.") from None
    except OSError as error:
        raise SurflowError(f"Cannot load {path}: {error}.") from error
    except (safetensors.SafetensorError, ValueError, LookupError, TypeError, RuntimeError) as error:
        cause = str(error).splitlines()[0]
        raise SurflowError(f"Cannot load {path}: it is damaged, or not a model file ({cause}).") from error
    return model


def _digest(structure: str, tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(structure.encode())
    for name, value in sorted(tensors.items()):
        array = value.numpy()
        digest.update(f"{name} {array.dtype.name} {array.shape}".encode() + array.tobytes())
    return digest.hexdigest()
