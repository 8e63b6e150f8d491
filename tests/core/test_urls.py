from pathlib import Path, PureWindowsPath

import pytest

import cvrunner
from cvrunner.config.loading import load_config
from cvrunner.core.errors import InputError
from cvrunner.core.paths import location
from cvrunner.core.phrases import printable
from cvrunner.core.urls import cache_folder, on_this_machine, url_of
from tests.studies import invoke


@pytest.mark.parametrize("url", ["s3://bucket", "s3://my.bucket/year=2020/a b.csv", "gs://my_bucket/me@home/run"])
@pytest.mark.parametrize("kind", [str, Path, PureWindowsPath, lambda url: f" {url[:2].upper()}{url[2:]}/"])
def test_a_url_comes_back_from_its_local_copy(url, kind):
    path = location(kind(url))
    assert path.is_relative_to(cache_folder()) and location(path) == path
    assert (url_of(path), printable(f"Wrote {path}.")) == (url, f"Wrote {url}.")
    assert url_of(on_this_machine(path)) is None


def test_a_config_stores_urls_and_means_them_on_any_machine(tmp_path, monkeypatch):
    urls = {"data": "s3://a/t.csv", "out": "gs://b/run", "features": "s3://a/uni", "splits": ["s3://a/folds.csv"]}
    stored = load_config(**urls).with_absolute_paths().model_dump(mode="json")
    assert {key: stored[key] for key in urls} == urls
    monkeypatch.setenv("CVRUNNER_BUCKET_CACHE", str(tmp_path))
    assert load_config(data=stored["data"]).data == tmp_path / "s3/a/t.csv"


@pytest.mark.parametrize(
    "url",
    [
        "s3://KEY:hush@bucket/run",
        "s3://KEY:very/hush@bucket/run",
        "gs://hush@bucket/run",
        "s3://bucket/a.csv?X-Amz-Signature=hush",
        "https://bucket.example.org/a.csv?X-Amz-Expires=60&X-Amz-Signature=hush",
        "ftp://me:hush@example.org/a.csv",
    ],
)
def test_a_url_with_a_secret_is_refused_without_being_quoted(url):
    for arguments in (["status", url], ["cv", "--data", url, "--data", "b.csv"], ["validate", "m", "--data", url]):
        result = invoke(*arguments)
        assert result.exit_code == 2 and "hush" not in result.output, result.output
    with pytest.raises(InputError) as refusal:
        cvrunner.cross_validate(url)
    assert "hush" not in str(refusal.value)


@pytest.mark.parametrize("url", ["s3://", "s3://../a", "s3://bucket/../../a", "s3://a bucket/run"])
def test_no_url_leads_out_of_its_bucket(url):
    with pytest.raises(InputError, match="is written s3://BUCKET/KEY"):
        location(url)


def test_what_must_be_local_is_refused_in_a_bucket():
    for arguments in (["init"], ["index"], ["doctor", "--out"]):
        assert "s3://bucket/a is a URL" in invoke(*arguments, "s3://bucket/a").stderr
    with pytest.raises(InputError, match="s3://bucket/a is a URL"):
        load_config(cache="s3://bucket/a")
