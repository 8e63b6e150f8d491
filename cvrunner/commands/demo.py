"""`cvrunner demo` runs a small study on a synthetic cohort, with these settings."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from cvrunner.cohort.synthetic import write_synthetic_cohort
from cvrunner.config.config import Config
from cvrunner.config.loading import load_config

DEMO: dict[str, Any] = {
    "backbones": ["test_resnet", "test_convnext"],
    "pretrained": False,
    "image_size": 48,
    "epochs": 6,
    "learning_rate": 2e-3,
    "batch_size": 16,
    "schedule": "cosine",
    "repeats": 2,
}


@contextmanager
def demo_config(out: Path) -> Iterator[Config]:
    """Yields the config of `cvrunner demo`, whose cohort exists only inside the block."""
    with TemporaryDirectory() as data:
        write_synthetic_cohort(Path(data))
        yield load_config(data=data, out=out, **DEMO)
