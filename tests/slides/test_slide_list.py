import pydicom
import pytest

from cvrunner.cohort.options import ReadOptions
from cvrunner.core.errors import InputError
from cvrunner.slides.slide_list import find_slide, list_slides, slide_files
from tests.slides.synthetic_slides import section, write_dicom_slide


@pytest.fixture
def listed(tmp_path):
    for name in ("TCGA-1.2F.svs", "b.ndpi", "b.png", "twin.svs", "twin.tif", "more/B.svs"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()

    def of(text, **reading):
        (tmp_path / "slides.csv").write_text(text)
        return [(slide.name, slide.mpp) for slide in list_slides(tmp_path / "slides.csv", ReadOptions(**reading))]

    return of


def test_tables_are_read_as_other_tools_and_spreadsheets_write_them(listed, tmp_path):
    assert listed("case_id,slide_id,label\np,TCGA-1.2F,0\np,b,0\np,b.ndpi,1\n") == [("TCGA-1.2F", None), ("b", None)]
    assert listed("Slide ID;mpp\nb.ndpi;0,25\ntwin.svs;NA\n") == [("b", 0.25), ("twin", None)]
    assert listed("image,scan\nx,more\\b\n", columns={"image": "scan"}) == [("B", None)]
    assert find_slide(tmp_path, "b") == tmp_path / "b.ndpi" and find_slide(tmp_path, "twin") is None


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("image\nb\ntwin.ndpi\n", "row 3: there is no slide twin.ndpi"),
        ("image\nx\ny\n", "none of its 2 slides was found"),
        ("image\ntwin\n", "could be any of twin.svs, twin.tif"),
        ("image\nb\nmore/B.svs\n", "would share the feature file b.h5"),
        ("image,mpp\nb,0.5\nb,0.25\n", "more than one `mpp`"),
        ("image,mpp\nb,40\n", "`mpp` is '40', not from"),
        ("image,mpp\n,0.5\n", "`image` is blank"),
        ("file path,label\nb,0\n", "Try: --image-column 'file path'"),
    ],
)
def test_a_wrong_table_is_refused_with_its_cause(listed, text, cause):
    with pytest.raises(InputError, match=cause):
        listed(text)


def test_a_series_in_dicom_is_one_slide_named_by_its_folder_or_else_by_its_largest_file(listed, tmp_path):
    alone = write_dicom_slide(tmp_path / "dicom/case 1", section())
    for series in ("1.2", "1.3"):
        write_dicom_slide(tmp_path / "dicom/flat", section(), series)
    write_dicom_slide(tmp_path / "dicom/case 1", section(), "1.4", SOPClassUID=pydicom.uid.SegmentationStorage)
    (tmp_path / "dicom/flat/cut.dcm").write_bytes(alone.read_bytes()[:100])
    names = [slide.name for slide in list_slides(tmp_path / "dicom", ReadOptions())]
    assert names == ["case 1", "1.2-1", "1.3-1", "cut"]
    assert listed("image\ndicom/case 1\ndicom/flat/1.2-2.dcm\n") == [("case 1", None), ("1.2-2", None)]
    assert find_slide(tmp_path / "dicom", "case 1") == alone == list_slides(alone, ReadOptions())[0].path
    with pytest.raises(InputError, match=r"could be any of dicom/flat/1\.2-1\.dcm, dicom/flat/1\.3-1\.dcm"):
        listed("image\ndicom/flat\n")


def test_a_slide_of_several_files_is_sent_with_all_of_them_and_no_others(tmp_path):
    own = {"a.mrxs": ["a/Data0000.dat", "a/Slidedat.ini"], "b.vms": ["b-macro.jpg", "b.jpg"], "c.svs": []}
    (tmp_path / "a").mkdir()
    for name in (name for slide, parts in own.items() for name in (slide, *parts)):
        (tmp_path / name).touch()
    (tmp_path / "b.vms").write_text("[Virtual Microscope Specimen]\r\nImageFile=b.jpg\r\nMacroImage=b-macro.jpg\r\n")
    for slide, parts in own.items():
        assert slide_files(tmp_path / slide) == [tmp_path / name for name in (slide, *parts)]
