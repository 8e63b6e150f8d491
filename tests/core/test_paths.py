from pathlib import Path, PureWindowsPath

import pytest

from cvrunner.core.errors import InputError
from cvrunner.core.paths import local_path


@pytest.mark.parametrize("url", ["s3://bucket/run", "gs://bucket", "HTTPS://example.org/a.csv", "abfs+x://a/b"])
@pytest.mark.parametrize("kind", [str, Path, PureWindowsPath])
def test_a_url_is_refused_and_quoted_even_after_pathlib_has_collapsed_its_slashes(url, kind):
    with pytest.raises(InputError) as refusal:
        local_path(kind(url))
    assert str(refusal.value).replace("\\", "/").startswith(f"{url} is a URL")


def test_a_file_url_is_refused_with_advice_of_its_own():
    with pytest.raises(InputError, match=r"file:///data/a\.csv is a URL\. Give the plain path"):
        local_path("file:///data/a.csv")


@pytest.mark.parametrize("text", ["C:/data/run", r"d:\data", "runs/s3:/a", "/s3:/a", "run:2", "10:30/a", "~$table.csv"])
def test_a_drive_letter_or_a_colon_makes_no_url(text):
    assert local_path(text) == Path(text)


def test_the_home_folder_is_expanded():
    assert local_path("~/run") == Path.home() / "run"
