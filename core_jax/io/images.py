"""Finds images, and loads any supported format as 8-bit grayscale."""

import io
import os
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Protocol, cast, runtime_checkable

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from core_jax.io.file_types import SIGNATURE_BYTE_COUNT, identify_format
from core_jax.io.transparency import flatten_transparency
from core_jax.io.unread_files import create_no_inputs_error, log_unread_files

MAX_PIXELS = 80_000_000  # an A3 sheet at 600 dpi has 70 million
MAX_PAGE_COUNT = 10_000  # per file
IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".png", ".tif", ".tiff", ".webp"}
    | {".heic", ".heif", ".hif"}
    | {".jfif", ".jpe", ".jpeg", ".jpg"}
    | {".j2c", ".j2k", ".jp2", ".jpf", ".jpx"}
    | {".pbm", ".pgm", ".pnm", ".ppm"}
)
_DOCUMENT_REMEDY = "use `read_pages` or a `read` command, or save each page as a separate image"
_TABLE_LABEL_SUFFIXES = (".htm", ".html", ".xml")
_HEIF_SIGNATURE = re.compile(rb".{4}ftyp(hei[cmsx]|hev[cmsx]|m[is]f1)", re.DOTALL)
_TIFF_NEW_SUBFILE_TYPE, _TIFF_SUBFILE_TYPE = 254, 255


@runtime_checkable
class EncodedImage(Protocol):
    """An image file on disk or in an archive. `Path` implements it. `str` returns the file's location."""

    @property
    def name(self) -> str: ...

    def read_bytes(self) -> bytes: ...


@dataclass(frozen=True, slots=True)
class ArchivedImage:
    """An image in an uncompressed archive, read by offset without extraction."""

    archive: Path
    name: str
    offset: int
    size: int

    def __str__(self) -> str:
        return f"{self.archive}/{self.name}"

    def read_bytes(self) -> bytes:
        with self.archive.open("rb") as file:
            file.seek(self.offset)
            return file.read(self.size)


type ImageSource = str | os.PathLike[str] | EncodedImage | Image.Image | np.ndarray


class UnreadableImage(ValueError):
    """Raised for an image that cannot be processed.

    Args:
        source: the image. The message names a file by its path.
        index: the image's position in the input, by which the message names an in-memory image.
        cause: the underlying error.
    """

    def __init__(self, source: ImageSource, index: int, cause: Exception) -> None:
        name = f"image {index}" if isinstance(source, Image.Image | np.ndarray) else source
        super().__init__(format_file_error(name, cause))


def format_file_error(name: object, cause: Exception) -> str:
    """Returns "name: reason", without the file name that `str` of an `OSError` would repeat."""
    return f"{name}: {getattr(cause, 'strerror', None) or cause}"


def load_grayscale(source: ImageSource, apply_exif_orientation: bool = True) -> Image.Image:
    """Loads an image as 8-bit grayscale. Transparent pixels become white, and light writing on them dark.

    Args:
        source: a path, an `EncodedImage`, a PIL image, or an array [height, width] or
            [height, width, channels] with at most 4 channels.
        apply_exif_orientation: whether to apply a file's EXIF orientation. That of a PIL image is always
            applied.

    Returns:
        A PIL image of mode L.

    Raises:
        OSError: the file cannot be opened.
        TypeError: `source` has an unsupported type.
        ValueError: the image is corrupt, is empty, has several pages, or is a file over `MAX_PIXELS`.
    """
    if isinstance(source, np.ndarray):
        return _convert_to_grayscale(_convert_array_to_image(source))
    if isinstance(source, Image.Image):
        return _convert_to_grayscale(ImageOps.exif_transpose(source))
    with open_binary(source) as file:
        image, frame_indices = open_frames(file)
        if len(frame_indices) > 1:
            raise ValueError(f"the TIFF has {len(frame_indices)} pages; {_DOCUMENT_REMEDY}")
        return decode_frame(image, frame_indices[0], apply_exif_orientation)


def open_binary(source: str | os.PathLike[str] | EncodedImage) -> BinaryIO:
    """Opens a file on disk, or reads an archive member into memory."""
    if isinstance(source, str | os.PathLike):
        return open(source, "rb")  # noqa: PTH123 (creating a Path adds 10% to decoding a word image)
    if not isinstance(source, EncodedImage):
        raise TypeError(f"an image must be a path, a PIL image or a NumPy array, got {type(source).__name__}")
    return io.BytesIO(source.read_bytes())


def open_frames(file: BinaryIO) -> tuple[Image.Image, list[int]]:
    """Parses an image file's headers. Returns the undecoded image, and the frame index of each page.

    Raises:
        ValueError: the file is not an image, or is corrupt.
    """
    try:
        image = _open_image(file)
        return image, _list_tiff_pages(image) if image.format == "TIFF" else [image.tell()]
    except UnidentifiedImageError:
        file.seek(0)
        if format_name := identify_format(file.read(SIGNATURE_BYTE_COUNT)):
            remedy = _DOCUMENT_REMEDY if format_name == "a PDF" else "save it as a PDF or as images"
            raise ValueError(f"the file is {format_name}, not an image; {remedy}") from None
        raise ValueError("not an image in a known format") from None
    except ImportError:
        raise ValueError("the image is HEIF; install its decoder with `pip install '.[heif]'`") from None
    except Exception as error:
        raise _convert_decoder_error(error) from error


def decode_frame(image: Image.Image, frame_index: int, apply_exif_orientation: bool = True) -> Image.Image:
    """Decodes one frame of the result of `open_frames` as 8-bit grayscale.

    Raises:
        ValueError: the frame is corrupt, is empty, or is over `MAX_PIXELS`.
    """
    try:
        if frame_index != image.tell():
            image.seek(frame_index)
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        image.draft("L", None)  # decodes only the luminance channel of a color JPEG
        image.load()
        if apply_exif_orientation:
            ImageOps.exif_transpose(image, in_place=True)
    except Exception as error:
        raise _convert_decoder_error(error) from error
    return _convert_to_grayscale(image)


def _convert_decoder_error(error: Exception) -> ValueError:
    """Pillow's decoders raise many exception types."""
    if isinstance(error, Image.DecompressionBombError):
        return ValueError(f"the image is over the limit of {MAX_PIXELS:,} pixels")
    return ValueError(f"the image is corrupt ({error})")


def _open_image(file: BinaryIO) -> Image.Image:
    try:
        return Image.open(file)
    except UnidentifiedImageError:
        file.seek(0)
        if not _HEIF_SIGNATURE.match(file.read(SIGNATURE_BYTE_COUNT)):
            raise
        import pillow_heif

        pillow_heif.register_heif_opener()
        return Image.open(file)


def _list_tiff_pages(image: Any) -> list[int]:
    """Returns the frame indices of at most `MAX_PAGE_COUNT` + 1 pages. Thumbnails and masks are not pages."""
    if not image.is_animated:
        return [0]
    page_indices: list[int] = []
    for index in range(2 * MAX_PAGE_COUNT + 2):
        try:
            image.seek(index)
        except EOFError:
            break
        except Exception:  # `decode_frame` reports the error of this page
            page_indices.append(index)
            continue
        # TIFF 6.0: bits 0 and 2 mark a reduced-resolution image and a mask; the deprecated tag uses 2.
        if (
            not image.tag_v2.get(_TIFF_NEW_SUBFILE_TYPE, 0) & 0b101
            and image.tag_v2.get(_TIFF_SUBFILE_TYPE) != 2
        ):
            page_indices.append(index)
    image.seek(0)
    return page_indices[: MAX_PAGE_COUNT + 1] or list(range(index))


def is_single_image(images: ImageSource | Iterable[ImageSource]) -> bool:
    """Returns whether `images` is one image. An array is a batch unless it has the shape of an image."""
    if isinstance(images, np.ndarray):
        return images.ndim < 3 or (images.ndim == 3 and images.shape[2] <= 4)
    return not isinstance(images, Iterable) or isinstance(images, str | Image.Image)


def to_image_iterable(images: ImageSource | Iterable[ImageSource]) -> Iterable[ImageSource]:
    """Wraps a single image in a list, and returns an iterable of images unchanged."""
    return cast(Iterable[ImageSource], [images] if is_single_image(images) else images)


def find_images(paths: Iterable[Path], suffixes: Collection[str] = IMAGE_SUFFIXES) -> Iterator[Path]:
    """Yields each file in `paths`, and the images under each directory in natural sort order.

    Logs the other files in the directories, except sidecar files such as an image's HTML or XML labels.
    A file in a directory is an image if it has one of the lowercase `suffixes`.

    Raises:
        ValueError: a directory contains no images.
    """
    unread_files: list[Path] = []
    for path in paths:
        if not path.is_dir():
            yield path
            continue
        files = find_files(path)
        if not (image_paths := [file for file in files if file.suffix.lower() in suffixes]):
            raise create_no_inputs_error(f"{path}: the directory contains no images", files)
        image_stems = {file.stem for file in image_paths}
        unread_files += (
            file
            for file in files
            if (suffix := file.suffix.lower()) not in suffixes
            and not (suffix in _TABLE_LABEL_SUFFIXES and file.stem in image_stems)
        )
        yield from image_paths
    log_unread_files(unread_files)


def find_files(directory: Path, suffixes: Collection[str] | None = None) -> list[Path]:
    """Returns the non-hidden files under `directory` in natural sort order.

    Args:
        directory: the root of the search. Symbolic links to directories below it are not followed.
        suffixes: the lowercase suffixes to include. None includes every file, and those symbolic links.
    """
    paths = []
    for parent, subdirectories, names in os.walk(directory):
        subdirectories[:] = [name for name in subdirectories if not name.startswith(".")]
        if suffixes is None:
            names += [name for name in subdirectories if Path(parent, name).is_symlink()]
        paths += [
            f"{parent}{os.sep}{name}"
            for name in names
            if not name.startswith(".") and (suffixes is None or name[name.rfind(".") :].lower() in suffixes)
        ]
    return [Path(name) for name in sorted(paths, key=get_natural_sort_key)]


def get_natural_sort_key(name: str) -> str:
    """Returns a key that sorts `2.png` before `10.png`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


def _convert_array_to_image(array: np.ndarray) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if not array.size or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4)):
        raise ValueError(
            f"an image array must have shape (height, width) or (height, width, channels), got {array.shape}"
        )
    return Image.fromarray(array if array.dtype == np.uint8 else _scale_to_uint8(array))


def _scale_to_uint8(array: np.ndarray) -> np.ndarray:
    """Scales by the effective bit depth: scanners store 10 or 12 bits in 16, and floats range up to 1 or
    255.
    """
    if not np.isfinite(array).all():
        raise ValueError("the image has pixel values that are not finite")
    max_value = float(array.max())
    white_level = 1 if max_value < 2 else max(255, 2 ** int(max_value).bit_length() - 1)
    return np.clip(np.rint(array.astype(np.float32) * (255 / white_level)), 0, 255).astype(np.uint8)


def _convert_to_grayscale(image: Image.Image) -> Image.Image:
    if not image.width * image.height:
        raise ValueError("the image has no pixels")
    if image.mode.startswith(("I", "F")):
        return Image.fromarray(_scale_to_uint8(np.asarray(image)))
    if image.mode == "LAB":
        return image.getchannel("L")
    if image.has_transparency_data:
        return flatten_transparency(image)
    return image if image.mode == "L" else image.convert("L")
