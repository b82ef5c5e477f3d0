"""The IAM Handwriting Database (Marti and Bunke, 2002), as it is distributed."""

from collections.abc import Iterator

from ngi_jax.corpora.download import CorpusDownload, CorpusEntry, IncompleteDownloadError, parse_rows
from ngi_jax.data import id_lists

DOWNLOAD_INSTRUCTIONS = {
    unit: "register at https://fki.tic.heia-fr.ch/databases/iam-handwriting-database, download ascii.tgz, "
    f"{unit}.tgz and largeWriterIndependentTextLineRecognitionTask.zip, and unpack them in that directory"
    for unit in ("words", "lines")
}
# The example in the header of words.txt has one more numeric field than its rows.
_ROW_FORMATS = {
    "words": (r"(\S+) (ok|err?)(?: -?\d+){5,6} \S+ (.+)", "id ok|err grey x y w h TAG text"),
    "lines": (r"(\S+) (ok|err?)(?: -?\d+){6} (.+)", "id ok|err grey components x y w h text"),
}


def read_entries(download: CorpusDownload, unit: str) -> Iterator[CorpusEntry]:
    """Yields the entries that the partition lists.

    The status `err` marks an unreliable word segmentation, so it excludes words but not lines.
    """
    table = download.find_file(f"{unit}.txt")
    forms = parse_rows(download.find_file("forms.txt"), r"(\S+) (\S+).*", "form writer ...")
    writers, split_by_id = {form[0]: form[1] for form in forms}, _read_partition(download)
    for name, segmentation_status, text in parse_rows(table, *_ROW_FORMATS[unit]):
        ids = [name, *id_lists.list_parent_ids(name)]
        split = next(filter(None, map(split_by_id.get, ids)), None)
        if split and (segmentation_status == "ok" or unit == "lines"):
            writer = next(filter(None, map(writers.get, ids)), "")
            yield CorpusEntry(
                f"{name}.png", download.find_image(f"{name}.png"), text.replace("|", " "), split, writer
            )


def _read_partition(download: CorpusDownload) -> dict[str, str]:
    """Returns the split of each listed form or line id."""
    list_paths = download.find_matching_files(
        f"({'|'.join(id_lists.SPLIT_BY_STEM)})({'|'.join(id_lists.SUFFIXES)})"
    )
    if not list_paths:
        raise IncompleteDownloadError("partition (trainset.txt, validationset1.txt and testset.txt)")
    if len(directories := sorted({path.parent for path in list_paths})) > 1:
        raise ValueError(f"both {directories[0]} and {directories[1]} contain a partition of IAM; keep one")
    split_by_id: dict[str, str] = {}
    for path in list_paths:
        split = id_lists.SPLIT_BY_STEM[path.stem.lower()]
        for name in id_lists.read_ids(path):
            if split_by_id.setdefault(name, split) != split:
                raise ValueError(
                    f"{directories[0]}: {name} is listed in both {split_by_id[name]} and {split}"
                )
    return split_by_id
