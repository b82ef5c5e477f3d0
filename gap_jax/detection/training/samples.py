"""Prepares pages for the detector once, and samples augmented crops from them."""

import io
import zlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image

from core_jax.io.images import IMAGE_SUFFIXES, find_files, format_file_error, load_grayscale
from core_jax.io.record_cache import Record, Skipped, cache_records
from core_jax.io.record_source import RecordSource
from gap_jax.data.labelled import LabelledTable, Region
from gap_jax.data.pubtables import parse_objects
from gap_jax.data.render import RenderConfig
from gap_jax.detection import features
from gap_jax.detection.network import OUTPUT_STRIDE
from gap_jax.detection.regions import encode_regions
from gap_jax.detection.training.generated_pages import generate_page
from gap_jax.imaging.glyphs import find_glyphs

_GENERATOR_VERSION = 1
_TABLES_PER_PAGE = 3
_SCALE_RANGE = 0.72, 1.3
_MAX_OVERHANG = 0.15  # the fraction of a crop that may lie beyond an edge of a larger page


class PageSample(NamedTuple):
    maps: UInt8[np.ndarray, "height width channel"]
    regions: Float[np.ndarray, "table 4"]  # in feature pixels


def find_labeled_pages(directory: Path) -> list[Path]:
    """Returns the images under `directory` that have a NAME.xml. Raises `ValueError` if there are none."""
    paths = [path for path in find_files(directory, IMAGE_SUFFIXES) if path.with_suffix(".xml").exists()]
    if not paths:
        raise ValueError(f"{directory}: no labeled pages; put a PASCAL VOC file NAME.xml beside each image")
    return paths


def cache_labeled_pages(paths: Sequence[Path]) -> tuple[RecordSource, list[str]]:
    """Returns the records of the readable pages, for `decode_sample`, and the errors of the others."""
    recipe = f"table detector {features.VERSION}"
    records = cache_records(
        paths, _read_page_files, _prepare_labeled_page, recipe=recipe, description="pages"
    )
    indices = [index for index in range(len(paths)) if index not in records.skipped]
    return records.source.select(indices), list(records.skipped.values())


def cache_generated_pages(
    seeds: range, config: RenderConfig, tables: Sequence[LabelledTable]
) -> RecordSource:
    """Returns the records of one generated page per seed, which use `tables` in turn."""
    items = [
        (
            seed,
            [tables[(seed * _TABLES_PER_PAGE + offset) % len(tables)] for offset in range(_TABLES_PER_PAGE)]
            if tables
            else [],
        )
        for seed in seeds
    ]
    recipe = f"table detector {features.VERSION} {_GENERATOR_VERSION} {config}"
    prepare = partial(_prepare_generated_page, config)
    return cache_records(
        items, _identify_generated_page, prepare, recipe=recipe, description="generated pages"
    ).source


def decode_sample(payload: bytes) -> PageSample:
    content = io.BytesIO(zlib.decompress(payload))
    return PageSample(np.load(content), np.load(content))


def sample_crop(sample: PageSample, size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Returns a randomly scaled, shifted and mirrored square of `sample.maps`, and its targets."""
    scale = np.exp(rng.uniform(*np.log(_SCALE_RANGE)) + rng.uniform(-0.1, 0.1, 2))
    page_size = np.ceil(np.array(sample.maps.shape[1::-1]) * scale).astype(int)
    # CMYK is Pillow's four-channel mode without alpha premultiplication.
    page = Image.frombytes("CMYK", sample.maps.shape[1::-1], sample.maps.tobytes())
    scale = page_size / page.size
    overhang, excess = _MAX_OVERHANG * size * (page_size > 0.7 * size), page_size - size
    origin = np.rint(rng.uniform(np.minimum(excess, 0) - overhang, np.maximum(excess, 0) + overhang)).astype(
        int
    )
    crop = page.resize(page_size.tolist(), Image.Resampling.BILINEAR).crop(
        (*origin.tolist(), *(origin + size).tolist())
    )
    gains = rng.uniform(0.6, 1.3, (1, 1, features.CHANNEL_COUNT)).astype(np.float32)
    maps = (np.asarray(crop) * gains).clip(max=255).astype(np.uint8)
    regions = sample.regions * np.tile(scale, (1, 2)) - np.tile(origin, (1, 2))
    targets = encode_regions(regions, (size // OUTPUT_STRIDE,) * 2)
    return (maps[:, ::-1], targets[:, ::-1]) if rng.random() < 0.1 else (maps, targets)


def _read_page_files(path: Path) -> bytes:
    return path.read_bytes() + path.with_suffix(".xml").read_bytes()


def _identify_generated_page(item: tuple[int, list[LabelledTable]]) -> bytes:
    return repr((item[0], [table.name for table in item[1]])).encode()


def _prepare_labeled_page(path: Path) -> Record | Skipped:
    try:
        objects = parse_objects(path.with_suffix(".xml").read_bytes())
        return _encode_sample(
            load_grayscale(path), [region for group in objects.values() for region in group]
        )
    except (ValueError, OSError) as error:
        return Skipped(format_file_error(path, error))


def _prepare_generated_page(config: RenderConfig, item: tuple[int, list[LabelledTable]]) -> Record:
    return _encode_sample(*generate_page(config, *item))


def _encode_sample(image: Image.Image, regions: Sequence[Region]) -> Record:
    maps, scale = features.compute_features(image, find_glyphs(image).height)
    np.save(content := io.BytesIO(), maps)
    np.save(content, np.reshape(regions, (-1, 4)) * np.tile(scale, (1, 2)))
    return Record(zlib.compress(content.getvalue(), 1), b"")
