"""Ray and pydantic are imported only by the fixtures that need them: the GPU tests run without either."""

import os
from pathlib import Path

import pytest

from cvrunner.cohort.synthetic import write_synthetic_cohort


@pytest.fixture(scope="session", autouse=True)
def no_outside_settings():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("RAY_ADDRESS", raising=False)
        patch.delenv("CVRUNNER_DATA", raising=False)
        yield


@pytest.fixture(scope="session")
def real_data():
    if "CVRUNNER_TEST_DATA" not in os.environ:
        pytest.skip("CVRUNNER_TEST_DATA does not name the folder of real data")
    return Path(os.environ["CVRUNNER_TEST_DATA"])


@pytest.fixture(scope="session")
def cohort(tmp_path_factory):
    """15 synthetic patients of 4 small images each. Do not change it; copy it."""
    root = tmp_path_factory.mktemp("cohort")
    write_synthetic_cohort(root, patients=15, images_each=1, size=(60, 40))
    return root


@pytest.fixture(scope="module")
def local_ray():
    """The product's own private Ray, shared by a module's runs so that its workers stay warm."""
    from cvrunner.cluster.connection import connected

    with connected(None):
        yield
