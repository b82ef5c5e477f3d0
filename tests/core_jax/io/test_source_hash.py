import sys
from types import SimpleNamespace

from core_jax.io.source_hash import hash_source_code


def test_the_hash_depends_on_each_python_file_and_not_on_the_package_location(tmp_path, monkeypatch):
    def compute_hash(directory):
        monkeypatch.setitem(sys.modules, "example", SimpleNamespace(__path__=[str(directory)]))
        return hash_source_code("example")

    (path := tmp_path / "package" / "inference" / "executable.py").parent.mkdir(parents=True)
    hashes = [compute_hash(tmp_path / "package")]
    for content in "x = 1", "x = 2":
        path.write_text(content)
        hashes.append(compute_hash(tmp_path / "package"))
    path.rename(path.with_stem("renamed"))
    hashes.append(compute_hash(tmp_path / "package"))
    assert len(set(hashes)) == 4

    path.with_suffix(".pyc").write_bytes(b"bytecode")
    assert compute_hash((tmp_path / "package").rename(tmp_path / "moved")) == hashes[-1]
