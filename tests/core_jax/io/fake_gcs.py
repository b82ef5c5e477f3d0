"""Cloud Storage, simulated in the test's own process. The real clients cannot be imported or opened."""

import io
import sys
from pathlib import Path

import fsspec
import tensorstore
from etils.epath import backend, gpath
from orbax.checkpoint._src.path import gcs_utils

BUCKET = "test-bucket"


class HttpError(Exception):
    """Like gcsfs's, it is no `OSError`."""


class FakeGcsFileSystem(fsspec.AbstractFileSystem):
    """Stores objects as files under `root`. As in Cloud Storage, a directory is only a prefix of objects,
    an object appears when its upload ends, and nothing can be renamed or appended to."""

    protocol = "gs", "gcs"
    cachable = False

    def __init__(self, root):
        super().__init__()
        self.root, self.is_authorized = root, True
        (root / BUCKET).mkdir(parents=True)

    def get_local_path(self, url):
        if not self.is_authorized:
            raise HttpError(
                "Anonymous caller does not have storage.objects.list access.\nPermission denied, 401"
            )
        path = Path(self._strip_protocol(str(url)))
        if not (self.root / path.parts[0]).exists():
            raise FileNotFoundError(path.parts[0])
        return self.root / path

    def info(self, path, **_):
        local_path, name = self.get_local_path(path), self._strip_protocol(path)
        if local_path.is_file():
            return {"name": name, "type": "file", "size": local_path.stat().st_size}
        if name == BUCKET or any(child.is_file() for child in local_path.rglob("*")):
            return {"name": name, "type": "directory", "size": 0}
        raise FileNotFoundError(path)

    def ls(self, path, detail=True, **_):
        entries = [self.info(path)]
        if entries[0]["type"] == "directory":
            names = [f"{entries[0]['name']}/{child.name}" for child in self.get_local_path(path).iterdir()]
            entries = [self.info(name) for name in names if self.exists(name)]
        return entries if detail else [entry["name"] for entry in entries]

    def pipe_file(self, path, value, mode="overwrite", **_):
        local_path = self.get_local_path(path)
        if mode == "create" and local_path.exists():
            raise FileExistsError(path)
        local_path.parent.mkdir(parents=True, exist_ok=True)
        (upload := self.root / f"upload-{id(value)}").write_bytes(value)
        upload.replace(local_path)

    def rm_file(self, path):
        if not (local_path := self.get_local_path(path)).is_dir():
            local_path.unlink()

    def mv(self, source, destination, **_):
        raise AssertionError(f"renaming {source} is not atomic in Cloud Storage")

    def _open(self, path, mode="rb", **_):
        if mode == "rb":
            return io.BytesIO(self.get_local_path(path).read_bytes())
        assert mode == "wb"
        return _Upload(lambda content: self.pipe_file(path, content))


class _Upload(io.BytesIO):
    def __init__(self, commit):
        super().__init__()
        self._commit = commit

    def close(self):
        if not self.closed:
            content = self.getvalue()
            super().close()
            self._commit(content)


def install_fake_gcs(monkeypatch, root):
    """Routes fsspec, epath and Orbax's TensorStore specs to one `FakeGcsFileSystem`, and returns it."""
    file_system, open_tensorstore = FakeGcsFileSystem(root), tensorstore.open

    def open_local_tensorstore(spec, **options):
        assert "'gcs" not in str(spec) and "gs://" not in str(spec), spec
        return open_tensorstore(spec, **options)

    for module in "gcsfs", "google.auth", "google.cloud", "google.api_core":
        monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.setattr(fsspec, "filesystem", lambda protocol: {"gs": file_system}[protocol])
    monkeypatch.setattr(gpath, "_is_tf_installed", lambda: False)
    monkeypatch.setattr(type(backend.fsspec_backend), "_get_filesystem", lambda *_: fsspec.filesystem("gs"))
    monkeypatch.setattr(gcs_utils, "_get_bucket_info", lambda _: gcs_utils._BucketInfo())
    monkeypatch.setattr(
        gcs_utils,
        "get_kvstore_for_gcs",
        lambda url: {"driver": "file", "path": f"{file_system.get_local_path(url)}/"},
    )
    monkeypatch.setattr(tensorstore, "open", open_local_tensorstore)
    return file_system
