from itertools import count

import pytest

from cvrunner.core import buckets
from cvrunner.core.buckets import lease
from tests.buckets.servers import MINIO, Bucket, S3Server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    s3fs = pytest.importorskip("s3fs")
    if not MINIO:
        pytest.skip("there is no `minio`; conda-forge has it as minio-server")
    server = S3Server(tmp_path_factory.mktemp("minio"))
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", server.endpoint)
        s3fs.S3FileSystem.clear_instance_cache()
        yield server
        s3fs.S3FileSystem.clear_instance_cache()
    server.kill()


@pytest.fixture
def new_machine(tmp_path, monkeypatch):
    """Calling it leaves this process with nothing but the bucket, and returns its empty cache."""
    numbers = count()

    def move():
        monkeypatch.setenv("CVRUNNER_BUCKET_CACHE", str(cache := tmp_path / f"machine-{next(numbers)}"))
        buckets.forget()
        return cache

    return move


@pytest.fixture
def bucket(server, new_machine):
    server.ensure_running()
    new_machine()
    return Bucket(server)


@pytest.fixture
def short_lease(monkeypatch):
    monkeypatch.setattr(lease, "LEASE_SECONDS", 3.0)


@pytest.fixture
def anonymous(monkeypatch):
    """cvrunner now has only the rights that a bucket's policy gives to anyone."""
    import fsspec

    monkeypatch.setitem(fsspec.config.conf, "s3", {"anon": True})
