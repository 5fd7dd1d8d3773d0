"""The header of a model file or a checkpoint, which can be read without PyTorch."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import safetensors

from surflow.common.errors import SurflowError
from surflow.common.files import require_file
from surflow.common.types import FilePath


class Header(NamedTuple):
    """The version of a file's format, and its structure as text and as data."""

    version: int
    text: str
    structure: dict[str, Any]
    sha256: str


def read_header(path: FilePath, kind: str, newest: int) -> Header:
    """Refuse a file that is cut short, of another kind, or of a format past `newest`."""
    with loading(path, kind), safetensors.safe_open(path, "numpy") as file:
        return parse_header(file.metadata() or {}, kind, newest)


def parse_header(metadata: Mapping[str, str], kind: str, newest: int) -> Header:
    version = int(metadata.get("surflow_format", 0))
    if version > newest:
        raise SurflowError(
            f"it has format {version}, and this release reads up to {newest}. Upgrade"
        )
    if metadata.get("kind") != kind or version < 1:
        raise SurflowError(f"it is not a surflow {kind} file")
    text = metadata["structure"]
    return Header(version, text, json.loads(text), metadata["sha256"])


@contextmanager
def loading(path: FilePath, kind: str) -> Iterator[None]:
    """Turn whatever goes wrong in reading the file into one message that names it."""
    require_file(path)
    try:
        yield
    except (SurflowError, OSError) as error:
        raise SurflowError(f"Cannot load {path}: {error}.") from None
    except (safetensors.SafetensorError, ValueError, LookupError, RuntimeError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise SurflowError(
            f"Cannot load {path}: it is damaged, or not a {kind} file ({cause})."
        ) from error
