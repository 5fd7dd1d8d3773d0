"""Reading arrays and folders of images, and laying images out as a grid."""

import math
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image

from ..errors import SurflowError
from ..files import require_file
from ..schema.arrays import has_channels_last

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
    try:
        with Image.open(file) as opened:
            if getattr(opened, "n_frames", 1) > 1:
                raise ValueError("it has several frames")
            # A palette's numbers are no brightnesses, and an alpha that hides nothing is no data.
            image = opened.convert("RGBA") if opened.mode in ("P", "PA", "LA", "CMYK", "YCbCr") else opened
            array = np.asarray(image.convert("L") if image.mode == "1" else image)
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise SurflowError(f"Cannot read {file}: {str(error).rstrip('.')}.") from error
    if array.shape[2:] == (4,) and (array[..., 3] == 255).all():
        array = array[..., :3]
    return array if array.ndim == 2 else np.moveaxis(array, -1, 0)


def as_grid(images: np.ndarray) -> np.ndarray:
    """One picture of bytes, with a grey line between the images. Other types are stretched over that range."""
    if images.ndim < 3 or not len(images):
        raise SurflowError("A PNG grid holds one image or more, and no sequences. Write an .npy file.")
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
