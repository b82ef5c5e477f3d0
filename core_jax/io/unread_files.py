"""Reports the files in an input directory or archive that a command does not read."""

import logging
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import PurePath

_MAX_NAME_COUNT = 10
_MAX_SUFFIX_COUNT = 5
# Labels and text boxes that other commands use, and the metadata of page exports and file managers.
_SIDECAR_NAME = re.compile(
    r".*\.gt\.txt|.*_words\.(json|tsv)|labels\.(tsv|csv|txt|xlsx)|(mets|metadata|doc)\.xml"
    r"|thumbs\.db|desktop\.ini|~\$.*",
    re.IGNORECASE,
)

logger = logging.getLogger(__name__)


def describe_unread_files(files: Iterable[object]) -> str:
    """Returns one line of bounded length that names `files` except sidecar files, or "" if none remain."""
    paths = [path for file in files if not _SIDECAR_NAME.fullmatch((path := PurePath(str(file))).name)]
    if not paths:
        return ""
    suffix_counts: Counter[str] = Counter()
    ranks = {}
    for path in paths:  # interleaves the suffixes, so that many files of one type do not hide another type
        ranks[path] = suffix_counts[path.suffix.lower()]
        suffix_counts[path.suffix.lower()] += 1
    names = ", ".join(map(str, sorted(paths, key=ranks.__getitem__)[:_MAX_NAME_COUNT]))
    if len(paths) > _MAX_NAME_COUNT:
        totals = ", ".join(
            f"{count:,} {suffix or 'without suffix'}"
            for suffix, count in suffix_counts.most_common(_MAX_SUFFIX_COUNT)
        )
        names += f", ... ({totals})"
    subject = (
        "1 file of an unsupported type is"
        if len(paths) == 1
        else f"{len(paths):,} files of unsupported types are"
    )
    return f"{subject} not read: {names}" + "; render each PDF page to an image" * (".pdf" in suffix_counts)


def log_unread_files(files: Iterable[object]) -> None:
    if description := describe_unread_files(files):
        logger.warning("%s", description)


def create_no_inputs_error(message: str, files: Iterable[object]) -> ValueError:
    """Returns the error for a directory without inputs: `message`, then the names of its `files`."""
    return ValueError("; ".join(filter(None, (message, describe_unread_files(files)))))
