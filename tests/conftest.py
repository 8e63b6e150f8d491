"""Ray and pydantic are imported only where they are needed: the GPU tests run without either."""

import gc
import os
import shutil
from pathlib import Path

import pytest
from threadpoolctl import threadpool_limits

from cvrunner.cohort.synthetic import write_synthetic_cohort

# So that no test of a URL reaches a cloud or its metadata service, or uses the developer's credentials.
NO_CLOUD = {
    "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
    "AWS_ACCESS_KEY_ID": "synthetic-user",
    "AWS_SECRET_ACCESS_KEY": "synthetic/secret",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_MAX_ATTEMPTS": "1",
    "STORAGE_EMULATOR_HOST": "http://127.0.0.1:9",
    "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
    "NO_GCE_CHECK": "true",
}


@pytest.fixture(scope="session", autouse=True)
def no_outside_settings(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("RAY_ADDRESS", raising=False)
        patch.delenv("CVRUNNER_DATA", raising=False)
        for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "FSSPEC_"))]:
            patch.delenv(name)
        for name, value in (NO_CLOUD | {"CVRUNNER_BUCKET_CACHE": str(tmp_path_factory.mktemp("buckets"))}).items():
            patch.setenv(name, value)
        yield


@pytest.fixture(autouse=True)
def seeded_torch():
    """Random weights are the same in every run, whichever tests came before."""
    import torch  # the pretend GPU must come first

    torch.manual_seed(0)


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


@pytest.fixture(scope="session")
def original(cohort, tmp_path_factory):
    """A tiny fine-tuned cross-validation of `cohort`. Do not change it; use `finished`."""
    from tests.studies import run_tiny

    out = tmp_path_factory.mktemp("original")
    run_tiny(cohort, out, report=True)
    return out


@pytest.fixture
def finished(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run")


def pytest_configure():
    # Tests run side by side, and libraries that each take every core slow one another down.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    threadpool_limits(1)
    gc.set_threshold(50_000)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "real_data" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


def pytest_runtest_setup():
    # statsmodels and accelerate collect garbage often, and each time would walk all that earlier tests imported.
    gc.freeze()


@pytest.fixture(scope="module")
def blank_figures():
    """For tests of which files are written: every figure but those of patients' images is an empty page."""
    from matplotlib.figure import Figure

    from cvrunner.report import figures
    from cvrunner.report.figures.style import Drawing

    with pytest.MonkeyPatch.context() as patch:
        for registry in (figures.PATIENT_FIGURES, figures.RUN_FIGURES, figures.SEARCH_FIGURES):
            for name in set(registry) - set(figures.IMAGE_GALLERIES):
                patch.setitem(registry, name, (registry[name][0], lambda _: Drawing(Figure((0.5, 0.5)), "")))
        yield
