"""Copies of objects, the Store's rules and the lease, against a real S3 server."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Barrier

import pytest

from cvrunner.core import buckets
from cvrunner.core.buckets import BucketError, client, lease
from cvrunner.core.buckets.lease import Lease, LeaseTaken, is_leased
from cvrunner.core.errors import InputError
from cvrunner.core.paths import location
from cvrunner.core.store import Store
from cvrunner.core.urls import cache_folder

pytestmark = pytest.mark.slow


def copies(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_listing_of_several_pages_is_whole(bucket):
    objects = {f"{number:04}.png": str(number).encode() for number in range(1100)} | {"z/ü #1+%.png": b"last"}
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda key: bucket.put(f"images/{key}", objects[key]), objects))
    bucket.put("images-of-another/a.png", b"other")
    bucket.put("images/empty/", b"")
    buckets.fetch(folder := location(bucket / "images"))
    assert copies(folder) == objects


def test_a_copy_follows_its_object_and_is_downloaded_only_when_that_changes(bucket, monkeypatch):
    for name in ("same", "replaced", "deleted/a", "edited"):
        bucket.put(f"data/{name}", b"old")
    buckets.fetch(folder := location(bucket / "data"))
    bucket.put("data/replaced", b"new")
    bucket.delete("data/deleted/a")
    (folder / "edited").write_bytes(b"odd")
    downloaded, download = [], client.Client.download
    monkeypatch.setattr(client.Client, "download", lambda *each: downloaded.append(each[1]) or download(*each))
    buckets.afresh(buckets.fetch)(folder)
    assert copies(folder) == {"same": b"old", "replaced": b"new", "edited": b"old"}
    assert sorted(downloaded) == [bucket / "data/edited", bucket / "data/replaced"]
    assert cache_folder().stat().st_mode & 0o077 == 0


def test_too_small_a_disk_is_refused_before_any_download(bucket, monkeypatch):
    bucket.put("data/a", bytes(600))
    bucket.put("data/b", bytes(600))
    usage = shutil.disk_usage("/")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=1000))
    with pytest.raises(InputError, match=f"2 files of {bucket / 'data'} need .* CVRUNNER_BUCKET_CACHE"):
        buckets.fetch(location(bucket / "data"))
    assert copies(cache_folder()) == {}


def test_an_object_of_several_parts_goes_up_and_comes_down_whole(bucket, new_machine):
    content = bytes(range(251)) * 430_000
    Store(location(bucket / "out")).write("large", content)
    new_machine()
    assert Store(location(bucket / "out")).read("large") == content


def test_the_ledger_serves_another_machine_and_protects_the_users_objects(bucket, new_machine):
    Store(location(bucket / "out")).write_all({"ours.csv": b"1", "report/edited.csv": b"2", "moved.csv": b"3"})
    bucket.put("out/report/edited.csv", b"edited")
    bucket.put("out/notes.txt", b"notes")
    new_machine()
    store = Store(location(bucket / "out"))
    for name in ("notes.txt", "report/edited.csv", "notes.txt/inside"):
        with pytest.raises(InputError, match=f"would overwrite .*{bucket / 'out'}/{name.removesuffix('/inside')}"):
            store.write(name, b"lost")
    store.write("ours.csv", b"again")
    store.move("moved.csv", "aside/moved.csv")
    assert [bucket.get(f"out/{name}") for name in ("ours.csv", "aside/moved.csv")] == [b"again", b"3"]
    store.clear()
    assert bucket.keys("out/") == [".cvrunner-files", "notes.txt", "report/edited.csv"]
    assert bucket.get("out/report/edited.csv") == b"edited"


def test_what_the_user_uploads_while_a_command_runs_is_safe(bucket):
    store = Store(location(bucket / "out"))
    store.write("a.csv", b"ours")
    assert store.names() == [".cvrunner-files", "a.csv"]
    bucket.put("out/a.csv", b"mine")
    bucket.put("out/b.csv", b"mine")
    store.remove("a.csv")
    for name in ("a.csv", "b.csv"):
        with pytest.raises((InputError, BucketError), match=f"{name}.* Move (it|that) away"):
            store.write(name, b"lost")
    # Not even between the check and the upload.
    with pytest.raises(BucketError, match="appeared while"), Store(store.root, lambda *_: True).writing("c.csv"):
        bucket.put("out/c.csv", b"mine")
    assert [bucket.get(f"out/{name}.csv") for name in "abc"] == [b"mine"] * 3


@pytest.mark.usefixtures("short_lease")
def test_one_of_many_who_ask_at_once_gets_the_lease_and_a_released_one_is_free(bucket):
    def ask(_):
        together.wait()
        with suppress(LeaseTaken):
            return Lease(bucket / "run")

    for _ in range(3):
        together = Barrier(6)
        with ThreadPoolExecutor(6) as pool:
            (holder,) = filter(None, pool.map(ask, range(6)))
        assert is_leased(bucket / "run")
        holder.release()
        assert not is_leased(bucket / "run")
    assert bucket.keys() == ["run/.cvrunner-lease/3"]


@pytest.mark.usefixtures("short_lease")
def test_a_holder_that_was_suspended_writes_nothing_once_another_has_taken_over(bucket, monkeypatch):
    store = Store(location(bucket / "run"))
    with monkeypatch.context() as patch, buckets.leased(store.root):
        store.write("a.csv", b"before")
        patch.setattr(
            Lease, "_renew", lambda self, client, renew=Lease._renew: self._number > 1 and renew(self, client)
        )
        successor = Lease(bucket / "run")
        patch.undo()
        for write in (lambda: store.write("a.csv", b"after"), lambda: store.remove("a.csv")):
            with pytest.raises(BucketError, match="Another command has taken over"):
                write()
    assert bucket.get("run/a.csv") == b"before"
    successor.require_held()
    assert is_leased(bucket / "run")
    successor.release()


def test_a_server_that_ignores_conditional_writes_is_refused(bucket, monkeypatch):
    write = client.Client.write
    monkeypatch.setattr(client.Client, "write", lambda self, url, content, is_new=False: write(self, url, content))
    with pytest.raises(BucketError, match="ignores conditional writes"):
        lease.Lease(bucket / "run")
