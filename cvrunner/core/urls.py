"""Gives each object of a bucket the path of its local copy, and turns such paths back into URLs for people to read.

The rest of the package passes those paths around like any other. Nothing here touches the disk or the network.
"""

import os
import re
from functools import cache
from pathlib import Path

SCHEMES = ("s3", "gs")
# One slash is enough, because pathlib turns `s3://bucket` into `s3:/bucket`, and on Windows into `s3:\bucket`.
# A scheme has at least two characters, so a drive letter is none.
URL = re.compile(r"\s*(?P<scheme>[a-z][a-z0-9+.-]+):[/\\]+(?P<rest>.*)", re.IGNORECASE | re.DOTALL)
# A secret key may hold slashes.
PASSWORD = re.compile(r"(?<=[a-zA-Z0-9]{2}:/)(/?)[^\s/:@]{1,256}(:[^\s@]{0,2048})?@")
SIGNATURE = re.compile(r"(?<=[a-zA-Z0-9]{2}:/)([^\s?]{1,2048}\?)[\w-]+=[^\s'\"]*")


def cache_folder() -> Path:
    """Returns the folder that holds this machine's copies of objects."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "cvrunner", "buckets")
    return _resolved(os.environ.get("CVRUNNER_BUCKET_CACHE") or str(usual))


@cache
def _resolved(folder: str) -> Path:
    return Path(os.path.expanduser(folder)).resolve()  # noqa: PTH111, because Path's fails without a home


def url_of(path: Path) -> str | None:
    """Returns the URL of which this path is the local copy, or None for any other path."""
    whole, start = os.path.abspath(path), f"{cache_folder()}{os.sep}"  # noqa: PTH100, which also removes `..`
    if not whole.startswith(start):
        return None
    scheme, *parts = whole.removeprefix(start).split(os.sep)  # noqa: PTH206
    return f"{scheme}://{'/'.join(parts)}" if scheme in SCHEMES and parts else None


def as_typed(path: Path) -> str:
    """Returns the text by which any machine finds this path again."""
    return url_of(path) or str(path)


def on_this_machine(folder: Path) -> Path:
    """Returns the folder itself or, for one in a bucket, a local folder that is never uploaded."""
    url = url_of(folder)
    return cache_folder() / "local" / url.replace("://", "/", 1) if url else folder


def with_urls(text: str) -> str:
    """Returns a message with the URL in place of each local copy, and without any URL's password or signature."""
    if ":/" in text:
        text = SIGNATURE.sub(r"\1***", PASSWORD.sub(r"\1***@", text))
    if os.sep in text:
        folder = cache_folder()
        for scheme in SCHEMES:
            text = text.replace(f"{folder}{os.sep}{scheme}{os.sep}", f"{scheme}://")
    return text
