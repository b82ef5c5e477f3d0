"""Paths that are either local or in Google Cloud Storage. A local path imports no storage library."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

# `pathlib` collapses "gs://bucket" to "gs:/bucket", so the common schemes are also recognized with one slash.
_URL_PREFIX = re.compile(r"([a-z][a-z0-9+.-]+)://|(gs|gcs|s3|az|abfs|hf|hdfs|https?):/", re.IGNORECASE)


def parse_path(path: str | os.PathLike[str]) -> Path:
    """Returns a `pathlib.Path`, or for `gs://` an `epath.Path`, which has most of the same methods.

    Raises:
        ValueError: `path` is a URL with another scheme, or has no bucket.
    """
    text = os.fspath(path)
    if not (prefix := _URL_PREFIX.match(text)):
        return Path(text)
    if (scheme := prefix[1] or prefix[2]) != "gs":
        raise ValueError(f"{text}: the scheme {scheme}:// is not supported; use a local path or gs://")
    if not (location := text[prefix.end() :].strip("/")):
        raise ValueError(f"{text}: the bucket is missing; use gs://BUCKET/PATH")
    from etils import epath

    return cast(Path, epath.Path(f"gs://{location}"))


def is_remote(path: Path) -> bool:
    """Returns whether `path`, a result of `parse_path`, is in Cloud Storage."""
    return str(path).startswith("gs://")


@contextmanager
def describe_remote_errors(path: Path) -> Iterator[None]:
    """If `path` is remote, turns any error of the storage libraries into an `OSError` of one line.

    gcsfs, aiohttp and google-auth have no common exception class, so put only storage calls in the block.
    """
    try:
        yield
    except Exception as error:
        if not is_remote(path):
            raise
        if isinstance(error, ImportError):
            raise OSError(f"{path}: gs:// paths need gcsfs; run `pip install gcsfs`") from error
        if isinstance(error, FileNotFoundError):
            raise FileNotFoundError(f"{path}: no such bucket or object") from error
        reason = " ".join(str(error).split())[:200]
        raise OSError(
            f"{path}: cannot access Cloud Storage ({reason}); check the bucket's permissions and the "
            "credentials (`gcloud auth application-default login`, or GOOGLE_APPLICATION_CREDENTIALS)"
        ) from error
