from pathlib import Path

import imagecodecs
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from cvrunner.audit.technical_traits import finding_on, traits_finding
from cvrunner.cohort.cohort import Cohort
from cvrunner.sources.dicom.library import pydicom
from cvrunner.sources.interface import TechnicalTraits
from cvrunner.targets.binary import Binary
from tests.sources.scans import write_dicom, write_nifti

PIXELS = np.arange(64, dtype=np.uint8).reshape(8, 8)
JPEG_LS = pydicom.uid.JPEGLSLossless, imagecodecs.jpegls_encode


def cohort_of(names, labels, groups=None, root=Path()):
    patients = [f"p{number:03}" for number in range(len(names))]
    columns = {"image": names, "patient": patients, "group": patients if groups is None else groups, "label": labels}
    return Cohort(root, pd.DataFrame(columns), Binary())


def photograph(path, model="SECRET", **options):
    exif = Image.Exif()
    exif[272] = model
    Image.fromarray(PIXELS).save(path, exif=exif, **options)


@pytest.mark.parametrize(
    ("suffix", "write", "kind"),
    [
        ("dcm", lambda path, odd: write_dicom(path, PIXELS, compressed=JPEG_LS if odd else None), "encoding"),
        ("dcm", lambda path, odd: write_dicom(path, PIXELS, StationName=f"SECRET{odd}"), "scanner"),
        (
            "dcm",
            lambda path, odd: write_dicom(path, PIXELS, PixelSpacing=[0.5 + odd + int(path.stem) / 100] * 2),
            "scale",
        ),
        ("nii", lambda path, odd: write_nifti(path, PIXELS.astype("f4" if odd else "i2")), "encoding"),
        ("nii", lambda path, odd: write_nifti(path, PIXELS, np.diag([1, 1, 1 + odd, 1])), "scale"),
        ("jpg", lambda path, odd: photograph(path, quality=70 + odd), "encoding"),
        ("jpg", lambda path, odd: photograph(path, f"SECRET{odd}"), "scanner"),
        ("tif", lambda path, odd: Image.fromarray(PIXELS).save(path, dpi=[5e4 * (1 + odd)] * 2), "scale"),
        ("png", lambda path, odd: photograph(path, format="PNG" if odd else "JPEG"), "encoding"),
    ],
)
def test_a_trait_that_follows_the_label_is_named_by_its_kind_alone(tmp_path, suffix, write, kind):
    names = [f"{number}.{suffix}" for number in range(12)]
    for number, name in enumerate(names):
        write(tmp_path / name, number % 2)
    finding = traits_finding(cohort_of(names, np.arange(12) % 2, root=tmp_path))
    assert finding.found and finding.text.startswith(
        f"The files' {kind} alone predicts the label, with patient AUROC 1.00"
    )
    assert finding.text.count("AUROC") == 1 and "SECRET" not in finding.text
    assert traits_finding(cohort_of(names, np.arange(12) // 6, root=tmp_path)).verdict == "Clear"


def test_too_few_groups_are_not_called_clear():
    traits = [TechnicalTraits(scanner={"model": str(number % 2)}) for number in range(40)]
    assert finding_on(cohort_of(range(40), np.arange(40) % 2, np.arange(40) % 8), traits).verdict == "Skipped"


@pytest.mark.slow
def test_chance_raises_few_alarms_even_where_a_groups_patients_share_scanner_and_label():
    groups, alarms = np.arange(120) // 4, 0
    for seed in range(40):
        random = np.random.default_rng(seed)
        traits = [
            TechnicalTraits({"a": str(random.integers(2))}, {"a": str(random.integers(8))}, {"a": random.uniform(1, 2)})
            for _ in range(30)
        ]
        cohort = cohort_of(range(120), random.permutation(30)[groups] % 2, groups)
        alarms += finding_on(cohort, [traits[group] for group in groups]).found
    assert alarms <= 2
