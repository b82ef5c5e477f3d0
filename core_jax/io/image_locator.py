"""Resolves the image names in a dataset's labels to files or archive members."""

import tarfile
import unicodedata
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from core_jax.io.images import ArchivedImage, EncodedImage


class ImageLocator:
    """Finds images by name.

    Args:
        directory: the base of relative names. Its subdirectories and tar archives are searched too.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._archive_indexes: dict[Path, dict[str, EncodedImage]] = {}

    def find(self, name: str) -> EncodedImage:
        """Returns the image for `name`.

        Args:
            name: a path, which may continue inside an archive (`crops.tar/a.png`), or its last components.

        Returns:
            The image. If it is missing, `directory / name`, so that the read error names that path.

        Raises:
            ValueError: `name` matches several images.
        """
        name = name.replace("\\", "/")
        path = self._directory / name
        if path.is_file():
            return path
        archive = next((parent for parent in path.parents if parent.exists()), path)
        if archive.is_file():
            return self._index_archive(archive).get(
                list_path_suffixes(path.relative_to(archive).as_posix())[0], path
            )
        matches = self._images_by_path_suffix.get(list_path_suffixes(name)[0], [path])
        if len(matches) > 1:
            raise ValueError(f"{name} could be {matches[0]} or {matches[1]}; specify its full path")
        return matches[0]

    def _index_archive(self, archive: Path) -> dict[str, EncodedImage]:
        if archive not in self._archive_indexes:
            self._archive_indexes[archive] = {
                list_path_suffixes(image.name)[0]: image for image in self._list_archive_images(archive)
            }
        return self._archive_indexes[archive]

    def _list_archive_images(self, archive: Path) -> Iterable[EncodedImage]:
        return list_tar_members(archive)

    @cached_property
    def _images_by_path_suffix(self) -> dict[str, list[EncodedImage]]:
        """Every file under the directory or in its tar archives, indexed by each suffix of its path."""
        images: list[tuple[str, EncodedImage]] = []
        for path in sorted(self._directory.rglob("*")):
            if path.suffix.lower() == ".tar":
                images += [(member.name, member) for member in list_tar_members(path)]
            else:
                images.append((path.relative_to(self._directory).as_posix(), path))
        images_by_suffix: dict[str, list[EncodedImage]] = {}
        for name, image in images:
            for path_suffix in list_path_suffixes(name):
                images_by_suffix.setdefault(path_suffix, []).append(image)
        return images_by_suffix


def list_path_suffixes(name: str) -> list[str]:
    """Returns `a/b/c.png`, `b/c.png` and `c.png` for `a/b/c.png`, in NFC and with forward slashes."""
    parts = unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./").split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def list_tar_members(archive: Path) -> list[ArchivedImage]:
    """Returns the regular files in an uncompressed tar archive."""
    try:
        with tarfile.open(archive, "r:") as tar:
            return [
                ArchivedImage(archive, member.name, member.offset_data, member.size)
                for member in tar
                if member.isfile()
            ]
    except tarfile.TarError as error:
        raise ValueError(
            f"{archive.name} is corrupt, or is not an uncompressed tar file ({error})"
        ) from error
