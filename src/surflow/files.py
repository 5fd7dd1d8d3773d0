"""Writing a file so that a failure leaves nothing half written and destroys nothing."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

from .errors import SurflowError


@contextmanager
def _draft_for(path: str | PathLike[str]) -> Iterator[tuple[Path, Path]]:
    target = Path(path).resolve()
    draft = target.with_name(f".{secrets.token_hex(4)}{''.join(target.suffixes[-2:])}")
    try:
        if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
            raise SurflowError(
                f"Cannot write {path}: it is {'read-only' if target.is_file() else 'not a regular file'}."
            )
        draft.touch(exist_ok=False)
        try:
            draft.write_bytes(b"?")  # an empty file needs no room, and would not show a full disk
            yield draft, target
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        cause = "its folder does not exist" if not target.parent.is_dir() else error.strerror or error
        raise SurflowError(f"Cannot write {path}: {cause}.") from error


def require_writable(path: str | PathLike[str]) -> None:
    with _draft_for(path):
        pass


@contextmanager
def replacing(path: str | PathLike[str]) -> Iterator[Path]:
    """A new file beside `path`, which takes its place if the block succeeds.

    It is made on entry, so a path that cannot be written is found before the work that would fill it.
    """
    with _draft_for(path) as (draft, target):
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)


def require_file(path: str | PathLike[str]) -> None:
    file = Path(path)
    if not file.is_file():
        raise SurflowError(f"{path} is not a file." if file.exists() else f"{path} does not exist.")
    if file.stat().st_size == 0:
        raise SurflowError(f"{path} is empty.")
