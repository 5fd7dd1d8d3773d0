"""Reading arrays and folders of images, and writing images as an array or a PNG grid."""

import math
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from .errors import SurflowError
from .files import require_file
from .schema.arrays import has_channels_last

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm")
FOLDER_LABELS = "folder"
MAX_GRID = 4096  # images in one picture


def holds_images(path: Path) -> bool:
    """A folder, an .npz file, or an .npy file of more than two axes."""
    if path.is_dir() or path.suffix.lower() == ".npz":
        return True
    return path.suffix.lower() == ".npy" and _array(path).ndim > 2


def read_arrays(path: Path, variable: str | None, given: str | None) -> tuple[np.ndarray, np.ndarray | None]:
    """The observations, and their labels if `given` names them."""
    if path.is_dir():
        if variable or given not in (None, FOLDER_LABELS):
            raise SurflowError(
                f"A folder has no variables. --given {FOLDER_LABELS} takes labels from its subfolders."
            )
        images, folders = _folder(path)
        return images, folders if given else None
    if path.suffix.lower() == ".npz":
        return _array(path, variable), _array(path, given) if given else None
    if path.suffix.lower() != ".npy" or variable or given:
        raise SurflowError(f"Give an .npy or .npz file or a folder, not {path}. Variables and labels need an .npz.")
    return _array(path), None


def _array(path: Path, name: str | None = None) -> np.ndarray:
    require_file(path)
    try:
        if path.suffix.lower() == ".npy":
            return np.lib.format.open_memmap(path, "r")
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as stored:
            candidates = [name] if name else [key for key in stored if stored[key].ndim > 1]
            if len(candidates) == 1 and candidates[0] in stored:
                return stored[candidates[0]]
            listed = ", ".join(f"{key} {stored[key].shape}" for key in stored) or "nothing"
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise SurflowError(f"Cannot read {path}: {str(error).rstrip('.')}.") from error
    wanted = f"has no {name!r}" if name else "needs --variable NAME to choose its data"
    raise SurflowError(f"{path} {wanted}. It holds {listed}.")


def _pillow() -> Any:
    try:
        from PIL import Image
    except ImportError:
        raise SurflowError("Image files need Pillow: pip install 'surflow[images]'") from None
    return Image


def _folder(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Images in the order of their names, and the subfolder that each is in."""
    files = [file.relative_to(path) for file in sorted(path.rglob("*")) if file.suffix.lower() in IMAGE_SUFFIXES]
    files = [file for file in files if not any(part.startswith(".") for part in file.parts)]
    if not files:
        raise SurflowError(f"{path} holds no images ({', '.join(IMAGE_SUFFIXES)}).")
    images = [_image(path / files[0])]
    for file in files[1:]:
        images.append(image := _image(path / file))
        if (image.shape, image.dtype) != (images[0].shape, images[0].dtype):
            raise SurflowError(
                f"{path / file} is {image.dtype} of shape {image.shape}, but {path / files[0]} is "
                f"{images[0].dtype} of shape {images[0].shape}. All must be alike."
            )
    return np.stack(images), np.array([file.parent.as_posix() for file in files])


def _image(file: Path) -> np.ndarray:
    pillow = _pillow()
    try:
        with pillow.open(file) as image:
            if getattr(image, "n_frames", 1) > 1:
                raise ValueError("it has several frames")
            # A palette's numbers are no brightnesses, and an alpha that hides nothing is no data.
            image = image.convert("RGBA") if image.mode in ("P", "PA", "LA", "CMYK", "YCbCr") else image
            array = np.asarray(image.convert("L") if image.mode == "1" else image)
    except (OSError, ValueError, pillow.DecompressionBombError) as error:
        raise SurflowError(f"Cannot read {file}: {str(error).rstrip('.')}.") from error
    if array.shape[2:] == (4,) and (array[..., 3] == 255).all():
        array = array[..., :3]
    return array if array.ndim == 2 else np.moveaxis(array, -1, 0)


def array_writer(path: Path) -> Callable[[Any, Path], None]:
    """A function that writes images or sequences in the format that this name asks for."""
    if path.suffix.lower() == ".png":
        pillow = _pillow()
        return lambda images, draft: pillow.fromarray(as_grid(np.asarray(images))).save(draft, "PNG")
    if path.suffix.lower() != ".npy":
        raise SurflowError(f"Cannot write {path}: images and sequences go to .npy, or images to .png as a grid.")

    def write(array: Any, draft: Path) -> None:
        with draft.open("wb") as file:
            np.save(file, array, allow_pickle=False)

    return write


def as_grid(images: np.ndarray) -> np.ndarray:
    """One picture of bytes, with a grey line between the images. Other types are stretched over that range."""
    if images.ndim < 3 or not 0 < len(images) <= MAX_GRID:
        raise SurflowError(f"A PNG grid holds 1 to {MAX_GRID:,} images. Write an .npy file.")
    images = (
        images[..., None]
        if images.ndim == 3
        else images
        if has_channels_last(images.shape)
        else np.moveaxis(images, 1, -1)
    )
    if images.shape[3] not in (1, 3, 4):
        raise SurflowError(f"A PNG cannot show {images.shape[3]} channels. Write an .npy file.")
    if images.dtype != np.uint8:
        images = np.interp(images, [images.min(), images.max()], [0, 255]).round().astype(np.uint8)
    across = math.ceil(math.sqrt(len(images)))
    framed = np.pad(images, [(0, -len(images) % across), (0, 1), (0, 1), (0, 0)], constant_values=128)
    rows = framed.reshape(-1, across, *framed.shape[1:]).swapaxes(1, 2)
    grid = rows.reshape(-1, across * framed.shape[2], framed.shape[3])[:-1, :-1]
    return grid[..., 0] if grid.shape[2] == 1 else grid
