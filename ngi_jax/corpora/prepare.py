"""Converts a corpus download into an ordinary dataset."""

import contextlib
import hashlib
import logging
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from filelock import FileLock

from ngi_jax.corpora import copiste
from ngi_jax.corpora.download import CorpusDownload, CorpusEntry, IncompleteDownloadError
from ngi_jax.corpora.registry import CORPORA, UNITS

_FORMAT_VERSION = 1  # incremented whenever the same entries would be prepared differently
# Distributions lack a few images. A split that lacks more than this was not completely unpacked.
_MAX_MISSING_FRACTION = 0.05
_OPEN_DATA_HINT = (
    f" configs/copiste_kmeans.py runs the same experiment on open data, after `{copiste.CLONE_COMMAND}`."
)

logger = logging.getLogger(__name__)


def prepare_corpus(corpus: str, unit: str, download_directory: Path, output_root: str = "") -> Path:
    """Converts a corpus download to a dataset, or reuses the result of an earlier conversion.

    Args:
        corpus: a key of `CORPORA`.
        unit: "words" or "lines".
        download_directory: the unpacked download. For "copiste", it may instead be any other dataset or a
            glob pattern, which is returned unchanged.
        output_root: the parent of the dataset directory. The default is `download_directory/prepared`.

    Returns:
        The dataset directory. Its name has a hash of the labels, the partition and the image file sizes.

    Raises:
        FileNotFoundError: the download is missing or incomplete. The message says how to get it.
        ValueError: `corpus` or `unit` is unknown, or the download is malformed.
        OSError: `output_root` is not writable.
    """
    for name, value, choices in (("corpus", corpus, CORPORA), ("unit", unit, UNITS)):
        if value not in choices:
            raise ValueError(f"{name} must be one of {', '.join(choices)}, got {value!r}")
    if corpus == "copiste" and copiste.is_other_dataset(download_directory):
        return download_directory
    try:
        entries = list(CORPORA[corpus].read_entries(CorpusDownload(download_directory), unit))
        _check_completeness(entries)
    except IncompleteDownloadError as error:
        problem = f"has no {error}" if download_directory.is_dir() else "is not a directory"
        alternative = "" if corpus in ("copiste", "gnhk") else _OPEN_DATA_HINT
        raise FileNotFoundError(
            f"{download_directory.absolute()} {problem}. For the {unit} of {corpus.upper()}, "
            f"{CORPORA[corpus].DOWNLOAD_INSTRUCTIONS[unit]}. For a download elsewhere, pass its directory "
            f"(in training, --config.data.path=DIRECTORY).{alternative}"
        ) from None

    output_directory = (
        Path(output_root or download_directory / "prepared").absolute()
        / f"{corpus}-{unit}-{_compute_fingerprint(entries)}"
    )
    if not output_directory.exists():
        with _acquire_lock(output_directory.parent / f".{output_directory.name}.lock"):
            if not output_directory.exists():
                logger.info("preparing %s %s of %s, once", f"{len(entries):,}", unit, corpus.upper())
                _write_dataset(f"{corpus}_{unit}", entries, output_directory)
    logger.info("the %s of %s are in %s", unit, corpus.upper(), output_directory)
    return output_directory


def _check_completeness(entries: Sequence[CorpusEntry]) -> None:
    for split in ("train", "valid", "test"):
        if not (split_entries := [entry for entry in entries if entry.split == split]):
            raise IncompleteDownloadError(f"{split} rows")
        missing_names = [entry.name for entry in split_entries if entry.image is None]
        if len(missing_names) > _MAX_MISSING_FRACTION * len(split_entries):
            raise IncompleteDownloadError(
                f"image for {len(missing_names):,} of {len(split_entries):,} {split} rows, "
                f"such as {missing_names[0]}"
            )


def _compute_fingerprint(entries: Sequence[CorpusEntry]) -> str:
    properties = [
        (entry.name, entry.text, entry.split, entry.writer, entry.box, _sum_file_sizes(entry))
        for entry in entries
    ]
    return hashlib.sha256(ascii((_FORMAT_VERSION, properties)).encode()).hexdigest()[:8]


def _sum_file_sizes(entry: CorpusEntry) -> int | None:
    paths = [entry.image] if isinstance(entry.image, Path) else entry.source_paths
    return sum(path.stat().st_size for path in paths) if paths else None


@contextlib.contextmanager
def _acquire_lock(lock_path: Path) -> Iterator[None]:
    """Waits for other processes that prepare the same dataset, if the file system supports locks.

    The lock only avoids duplicate work, since `_write_dataset` is atomic.
    """
    try:
        lock_path.parent.mkdir(parents=True, exist_ok=True)
        lock_path.open("a").close()
    except OSError as error:
        raise OSError(
            f"cannot write in {lock_path.parent} ({error.strerror}); choose another directory with "
            "--config.data.prepared=DIRECTORY, or with --prepared for `ngi-jax split`"
        ) from error
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            # A soft lock could outlive a killed process and block every later run.
            stack.enter_context(FileLock(lock_path, fallback_to_soft=False))
        yield


def _write_dataset(name: str, entries: Sequence[CorpusEntry], output_directory: Path) -> None:
    """Creates `output_directory` atomically. If processes race, the first to finish wins."""
    from ngi_jax.corpora.builder import build_dataset

    with tempfile.TemporaryDirectory(prefix=".unfinished-", dir=output_directory.parent) as scratch_directory:
        built_directory = build_dataset(name, entries, Path(scratch_directory))
        try:
            built_directory.rename(output_directory)
        except OSError:
            if not output_directory.is_dir():
                raise
