"""A safetensors file with versioned JSON in its header, and a checksum of both.

Models and checkpoints are such files.
"""

import hashlib
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from surflow.common.errors import SurflowError
from surflow.common.files import replacing
from surflow.common.types import FilePath

from .header import loading, parse_header


class Contents(NamedTuple):
    """What a file holds, and the version of its format."""

    structure: dict[str, Any]
    tensors: dict[str, Tensor]
    version: int


def write_tensors(
    path: FilePath,
    kind: str,
    version: int,
    structure: Mapping[str, object],
    tensors: Mapping[str, Tensor],
) -> None:
    """Write a file of this kind, such as "model". An earlier one gives way only to a whole one."""
    # safetensors refuses tensors that share memory, as tied ones do.
    copies = {name: value.detach().cpu().contiguous().clone() for name, value in tensors.items()}
    text = json.dumps(structure)
    header = {
        "surflow_format": str(version),
        "kind": kind,
        "structure": text,
        "sha256": digest(text, copies),
    }
    with replacing(path) as draft:
        draft.write_bytes(safetensors.torch.save(copies, header))


def read_tensors(path: FilePath, kind: str, newest: int) -> Contents:
    """Read a file, or refuse one that is damaged, of another kind, or of a format past `newest`."""
    with loading(path, kind), safetensors.safe_open(path, "pt") as file:
        header = parse_header(file.metadata() or {}, kind, newest)
        # Copies, since a tensor that maps the file would change with it.
        tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if header.sha256 != digest(header.text, tensors):
            raise SurflowError("it is damaged: its contents do not match its checksum")
    return Contents(header.structure, tensors, header.version)


def digest(structure: str, tensors: Mapping[str, Tensor]) -> str:
    """The SHA-256 of the structure's text, and of each tensor's name, dtype, shape and bytes."""
    found = hashlib.sha256(structure.encode())
    for name, value in sorted(tensors.items()):
        dtype = str(value.dtype).removeprefix("torch.")
        found.update(f"{name} {dtype} {list(value.shape)}".encode())
        found.update(value.reshape(-1).view(torch.uint8).numpy().data)
    return found.hexdigest()
