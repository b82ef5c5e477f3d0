"""Finds whole PDF documents with labels for all of their tables."""

from pathlib import Path
from typing import NamedTuple

from core_jax.io.image_locator import list_tar_members
from core_jax.io.images import IMAGE_SUFFIXES, EncodedImage, find_files
from gap_jax.data.pdf_tables import read_icdar_document
from gap_jax.errors import prefix_source_errors
from gap_jax.formats.html import build_table
from gap_jax.formats.markup import find_tables, read_sections
from gap_jax.metrics.adjacency import PageTable

_ICDAR_SUFFIX = "-str.xml"


class LabeledDocument(NamedTuple):
    """A PDF with its label files. A second file is an alternative that is equally correct."""

    pdf: EncodedImage
    labels: list[EncodedImage]

    @property
    def has_page_labels(self) -> bool:
        """Whether each page's tables are labeled separately, as in ICDAR 2013, and so must not be joined."""
        return self.labels[0].name.endswith(_ICDAR_SUFFIX)

    def load_references(self) -> list[list[PageTable]]:
        """Returns the tables of each label file. Raises `ValueError` if one is malformed."""
        if self.has_page_labels:
            return [
                [(table.page_index + 1, table.table) for table in read_icdar_document(self.pdf, label)]
                for label in self.labels
            ]
        with prefix_source_errors(self.labels[0]):
            elements = find_tables(self.labels[0].read_bytes().decode("utf-8-sig"))
            return [[(None, build_table(read_sections(element))) for element in elements]]


def find_labeled_documents(source: Path) -> list[LabeledDocument]:
    """Returns each NAME.pdf that has a NAME-str.xml of ICDAR 2013, or a NAME.html that labels no image.

    Args:
        source: a PDF, a directory or an uncompressed tar file. For any other path the result is empty.
    """
    files: list[EncodedImage] = []
    if source.is_dir():
        files += find_files(source)
    elif source.suffix.lower() == ".pdf":
        files += source.parent.iterdir()
    elif source.suffix.lower() == ".tar" and source.is_file():
        files += list_tar_members(source)
    files_by_path = {str(file): file for file in files}
    documents = []
    for path, file in files_by_path.items():
        stem = path[: -len(".pdf")]
        if not path.lower().endswith(".pdf") or (source.suffix.lower() == ".pdf" and file != source):
            continue
        names = [stem + _ICDAR_SUFFIX]
        if names[0] not in files_by_path:
            has_image = file != source and any(stem + suffix in files_by_path for suffix in IMAGE_SUFFIXES)
            names = [] if has_image else [f"{stem}.html"]
        elif stem.endswith("a") and f"{stem[:-1]}b.pdf" not in files_by_path:
            names.append(f"{stem[:-1]}b{_ICDAR_SUFFIX}")
        if labels := [files_by_path[name] for name in names if name in files_by_path]:
            documents.append(LabeledDocument(file, labels))
    return documents
