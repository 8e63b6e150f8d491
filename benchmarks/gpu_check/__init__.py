"""Each process of the GPU check imports this file before torch, so the pretend GPU is installed here."""

import os

PRETEND = bool(os.environ.get("GPU_CHECK_PRETEND"))

if PRETEND:
    from tests.pretend_gpu import install

    install()
