"""Converts an image to a PDF page, at its full resolution and in its own colors."""

import io
import struct
from typing import Any, BinaryIO

import numpy as np
import pikepdf
from pikepdf import Dictionary, Name
from PIL import ExifTags, Image, ImageOps

from core_jax.io.images import decode_frame
from core_jax.io.pdf_rendering import POINTS_PER_INCH
from ngi_jax.formats.pdf.text_layer import Transform

_DEFAULT_DPI, _MAX_SCREEN_DPI = 300, 96  # cameras and editors declare a screen resolution for any image
_JPEG_QUALITY = 92
_PHOTO_FORMATS = ("JPEG", "MPO", "WEBP", "AVIF", "HEIF")  # lossless compression would enlarge them tenfold
_APP1_MARKER, _START_OF_SCAN_MARKER = 0xFFE1, 0xFFDA
# The matrix on the unit square that applies each EXIF orientation.
_ORIENTATION_MATRICES = {
    2: "-1 0 0 1 1 0",
    3: "-1 0 0 -1 1 1",
    4: "1 0 0 -1 0 1",
    5: "0 -1 -1 0 1 1",
    6: "0 -1 1 0 0 1",
    7: "0 1 1 0 0 0",
    8: "0 1 -1 0 1 0",
}


def add_image_page(
    pdf: pikepdf.Pdf, file: BinaryIO, image: Image.Image, frame_index: int, size: tuple[int, int]
) -> Transform:
    """Appends a page to `pdf`, and returns the transformation from pixels to its user space.

    Args:
        pdf: modified in place.
        file: the image file.
        image: from `open_frames(file)`.
        frame_index: the page's frame.
        size: of the image that was read. It shows whether an EXIF quarter turn was applied.
    """
    if frame_index != image.tell():
        image.seek(frame_index)
    orientation = image.getexif().get(ExifTags.Base.Orientation)
    if image.format in ("JPEG", "MPO", "JPEG2000") and image.mode in ("L", "RGB"):
        file.seek(0)
        stream = _copy_encoded_image(pdf, file.read(), image)
    else:
        stream = _encode_image(pdf, image, frame_index, size)
        orientation = None
    if orientation in (5, 6, 7, 8) and size != image.size[::-1]:
        orientation = None

    dpi = np.array(image.info.get("dpi", (0, 0)), float)
    width, height = POINTS_PER_INCH * np.divide(
        size, dpi if dpi.min() > _MAX_SCREEN_DPI + 1 else _DEFAULT_DPI
    )
    matrix = _ORIENTATION_MATRICES.get(orientation or 1, "1 0 0 1 0 0")
    page = Dictionary(
        Type=Name.Page,
        MediaBox=[0, 0, round(float(width), 4), round(float(height), 4)],
        Resources=Dictionary(XObject=Dictionary(Scan=stream)),
        Contents=pdf.make_stream(f"q {width:.4f} 0 0 {height:.4f} 0 0 cm {matrix} cm /Scan Do Q".encode()),
    )
    pdf.pages.append(pikepdf.Page(pdf.make_indirect(page)))
    return np.array([[width / size[0], 0], [0, -height / size[1]], [0, height]])


def _copy_encoded_image(pdf: pikepdf.Pdf, content: bytes, image: Image.Image) -> pikepdf.Stream:
    if image.format == "JPEG2000":
        return _create_stream(pdf, content, image, Filter=Name.JPXDecode)
    if ExifTags.IFD.GPSInfo in image.getexif():  # a published PDF would reveal where a photo was taken
        content = _remove_exif(content)
    return _create_stream(pdf, content, image, Filter=Name.DCTDecode)


def _encode_image(
    pdf: pikepdf.Pdf, image: Image.Image, frame_index: int, size: tuple[int, int]
) -> pikepdf.Stream:
    is_photo = image.format in _PHOTO_FORMATS or image.info.get("compression") == "jpeg"
    if image.mode.startswith(("I", "F", "LAB")) or _is_transparent(image):
        pixels = decode_frame(image, frame_index, apply_exif_orientation=False)
    else:
        pixels = image.convert(image.mode if image.mode in ("1", "L") else "RGB")
    if (oriented := ImageOps.exif_transpose(pixels)).size == size:
        pixels = oriented
    if pixels.mode != image.mode.removesuffix("A"):
        pixels.info.pop("icc_profile", None)
    file = io.BytesIO()
    if is_photo:
        pixels.save(file, "JPEG", quality=_JPEG_QUALITY)
        return _create_stream(pdf, file.getvalue(), pixels, Filter=Name.DCTDecode)
    pixels.save(file, "PNG", compress_level=3)
    parameters = Dictionary(
        Predictor=15,
        Colors=len(pixels.getbands()),
        BitsPerComponent=1 if pixels.mode == "1" else 8,
        Columns=pixels.width,
    )
    content = _extract_png_data(file.getvalue())
    return _create_stream(pdf, content, pixels, Filter=Name.FlateDecode, DecodeParms=parameters)


def _is_transparent(image: Image.Image) -> bool:
    return image.has_transparency_data and image.convert("RGBA").getchannel("A").getextrema()[0] != 255


def _create_stream(pdf: pikepdf.Pdf, content: bytes, image: Image.Image, **entries: Any) -> pikepdf.Stream:
    color_space: pikepdf.Object = Name.DeviceRGB if image.mode == "RGB" else Name.DeviceGray
    profile = image.info.get("icc_profile") or b""
    if profile[16:20] == {"RGB": b"RGB ", "L": b"GRAY"}.get(image.mode):
        color_space = pikepdf.Array([Name.ICCBased, pdf.make_stream(profile, N=len(image.getbands()))])
    return pdf.make_stream(
        content,
        Type=Name.XObject,
        Subtype=Name.Image,
        Width=image.width,
        Height=image.height,
        ColorSpace=color_space,
        BitsPerComponent=1 if image.mode == "1" else 8,
        **entries,
    )


def _extract_png_data(content: bytes) -> bytes:
    """Returns the IDAT chunks, which are a Flate stream with PNG predictors."""
    chunks, offset = [], 8
    while offset < len(content):
        length, chunk_type = struct.unpack_from(">I4s", content, offset)
        if chunk_type == b"IDAT":
            chunks.append(content[offset + 8 : offset + 8 + length])
        offset += length + 12
    return b"".join(chunks)


def _remove_exif(content: bytes) -> bytes:
    """Removes the EXIF and XMP segments of a JPEG file."""
    segments, offset = [content[:2]], 2
    while 0xFFC0 <= (marker := int.from_bytes(content[offset : offset + 2])) < 0xFFFF:
        if marker == _START_OF_SCAN_MARKER:
            break
        end = offset + 2 + int.from_bytes(content[offset + 2 : offset + 4])
        segments += [content[offset:end]] * (marker != _APP1_MARKER)
        offset = end
    return b"".join([*segments, content[offset:]])
