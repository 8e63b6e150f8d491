import numpy as np
import pandas as pd

from cvrunner.audit.duplicates import ImageSummary
from cvrunner.audit.pixels import contrast_finding, header_finding
from cvrunner.cohort.options import ReadOptions
from cvrunner.cohort.reader import read_cohort
from cvrunner.sources.decoding import decode_all
from cvrunner.sources.scaling import IntensityScale
from tests.sources.scans import ct, mr, write_dicom, write_nifti

AIR = np.random.default_rng(0).normal(-1000, 9, (64, 64)).astype(np.int16)


def findings(root):
    names = sorted(path.name for path in root.iterdir())
    table = pd.DataFrame({"image": names, "patient": [name[0] for name in names]})
    cohort, scale = read_cohort(table, ReadOptions(image_root=root, may_lack=("label",))), IntensityScale()
    summaries = list(decode_all(cohort.paths, scale, ImageSummary.of))
    return contrast_finding(cohort, summaries, scale), header_finding(cohort, summaries)


def test_slices_of_air_raise_nothing_in_a_volume_or_in_a_series_of_files(tmp_path):
    window, slices = {"WindowCenter": 40, "WindowWidth": 400}, [ct(), AIR, AIR, AIR]
    write_dicom(tmp_path / "a.dcm", np.stack(slices), **window)
    for z, values in enumerate(slices):
        write_dicom(tmp_path / f"b{z}.dcm", values, SeriesInstanceUID="1.2", ImagePositionPatient=[0, 0, z], **window)
    assert findings(tmp_path) == (None, None)


def test_a_lost_image_is_named_beside_its_patients_others_and_a_wrong_header_once_a_file(tmp_path):
    for number, width in enumerate([4000, 4000, 256]):
        write_dicom(tmp_path / f"a{number}.dcm", mr(number), WindowCenter=width / 2, WindowWidth=width)
    write_nifti(tmp_path / "b.nii", np.dstack([mr(), mr(1)]), cal_max=255)
    contrast, header = findings(tmp_path)
    assert contrast.text.startswith("Scaling leaves the tissue of 1 image mostly white: a2.dcm. To keep their contrast")
    assert header.text == "In 1 file, cal_min and cal_max would wipe out the tissue, so they were not used: b.nii."
