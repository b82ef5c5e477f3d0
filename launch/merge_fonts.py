"""Merges the Latin and Latin Extended subsets of Fontsource packages. launch/get_fonts.sh runs it."""

import sys
from pathlib import Path

from fontTools.merge import Merger, Options


def main(output_directory: Path, latin_subsets: list[Path]) -> None:
    for latin in latin_subsets:
        extended = latin.with_name(latin.name.replace("-latin-", "-latin-ext-"))
        subsets = [str(path) for path in (latin, extended) if path.exists()]
        font = Merger(Options(drop_tables=["BASE", "STAT", "vhea", "vmtx"])).merge(subsets)
        font.save(output_directory / f"{latin.stem}.ttf")


if __name__ == "__main__":
    main(Path(sys.argv[1]), list(map(Path, sys.argv[2:])))
