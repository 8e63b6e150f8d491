"""Reads and writes buckets through local copies. Each function also takes an ordinary path.

Code that may be given a path in a bucket asks these functions what exists, and calls `fetch` before it opens a file.
"""

from cvrunner.core.buckets.client import BucketError
from cvrunner.core.buckets.mirror import (
    afresh,
    delete,
    exists,
    fetch,
    files_under,
    forget,
    is_dir,
    is_file,
    leased,
    list_folders,
    names_in,
    upload,
    upload_at_release,
)

__all__ = [
    "BucketError",
    "afresh",
    "delete",
    "exists",
    "fetch",
    "files_under",
    "forget",
    "is_dir",
    "is_file",
    "leased",
    "list_folders",
    "names_in",
    "upload",
    "upload_at_release",
]
