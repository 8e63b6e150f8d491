import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image

from cvrunner.core.errors import InputError
from cvrunner.slides import slide as reading
from cvrunner.slides.slide import Slide
from cvrunner.slides.slide_list import ListedSlide
from cvrunner.slides.tiling import Tiling, sampled_fingerprint, scale_slide, tiles_on_tissue
from tests.slides.synthetic_slides import section, write_dicom_slide, write_slide, write_tiff


@pytest.fixture
def reads(monkeypatch):
    """The level and size of each."""
    seen, read = [], openslide.OpenSlide.read_region
    monkeypatch.setattr(openslide.OpenSlide, "read_region", lambda *given: seen.append(given[2:]) or read(*given))
    return seen


def test_a_region_comes_from_the_coarsest_level_that_has_its_pixels(tmp_path, reads):
    with Slide(write_slide(tmp_path / "a.svs", pixels := section(), levels=(1, 2, 4))) as slide:
        np.testing.assert_array_equal(slide.region((128, 64, 64, 64), (64, 64)), pixels[64:128, 128:192])
        np.testing.assert_array_equal(slide.region((128, 64, 64, 64), (32, 32)), pixels[64:128:2, 128:192:2])
        slide.region((128, 64, 96, 96), (32, 32))
    assert reads == [(0, (64, 64)), (1, (32, 32)), (1, (48, 48))]


def test_a_slide_without_a_pyramid_is_read_in_bounded_blocks(tmp_path, reads, monkeypatch):
    monkeypatch.setattr(reading, "BLOCK", 64)
    with Slide(write_slide(tmp_path / "a.svs", pixels := section())) as slide:
        overview = np.asarray(slide.overview(128), int)
    assert max(max(size) for _, size in reads) == 64
    assert np.abs(overview - np.asarray(Image.fromarray(pixels).reduce(4))).mean() < 1


def test_tiles_lie_where_enough_of_them_is_stained():
    pixels = section(tissue=(128, 64, 272, 128))  # two tiles and a quarter
    pixels[256:, :128], pixels[256:, 256:] = (10, 0, 20), 150  # a black border and a grey shadow

    def corners(share):
        return tiles_on_tissue(Image.fromarray(pixels), (5120, 3840), 640, Tiling(0.5, 32, share)).corners.tolist()

    assert corners(0.3) == [[1280, 640], [1920, 640]]
    assert corners(0.2) == [[1280, 640], [1920, 640], [2560, 640]]
    assert len(corners(0)) == 8 * 6


def test_a_slide_that_is_all_tissue_has_every_whole_tile():
    overview = Image.fromarray(section(tissue=(0, 0, 512, 384)))
    assert [len(tiles_on_tissue(overview, (512, 384), side, Tiling(0.5, 32, 1)).corners) for side in (100, 400)] == [
        5 * 3,
        0,
    ]


def test_the_tables_scale_comes_before_the_flags_and_the_files_after(tmp_path):
    stated, silent = (write_slide(tmp_path / f"{mpp}.svs", section(), mpp) for mpp in (0.25, None))
    tiling = Tiling(0.5, 32, 0.25)
    cases = [ListedSlide(stated, 0.5), ListedSlide(stated), ListedSlide(silent)]
    assert [scale_slide(each, tiling, 0.125).tile_side for each in cases] == [32, 128, 128]
    assert scale_slide(ListedSlide(stated), tiling, None).tile_side == 64
    with pytest.raises(InputError, match="states no scale"):
        scale_slide(ListedSlide(silent), tiling, None)
    with pytest.raises(InputError, match=r"too coarse for --mpp 0\.5"):
        scale_slide(ListedSlide(silent), tiling, 1)


def test_a_printers_resolution_is_no_scale(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", section(), tile=(64, 64), resolution=(72, 72), resolutionunit="INCH")
    with Slide(tmp_path / "a.tif") as slide:
        assert slide.mpp is None


@pytest.mark.parametrize(
    ("resolution", "cause"),
    [((4e5, 4e5), "0.025 microns a pixel, which no"), ((2e5, 2e5), "0.05 microns"), ((4e4, 2e4), "0.25 × 0.5 microns")],
)
def test_a_scale_that_no_scanner_has_is_refused_unless_the_user_gives_one(tmp_path, resolution, cause):
    listed = ListedSlide(write_tiff(tmp_path / "a.tif", section(), resolution=resolution))
    with pytest.raises(InputError, match=cause):
        scale_slide(listed, Tiling(0.5, 32, 0.25), None)
    assert scale_slide(listed, Tiling(0.5, 32, 0.25), 0.25).tile_side == 64


def test_a_header_that_states_two_scales_says_so(tmp_path):
    ome = {f"PhysicalSize{axis}{part}": value for axis in "XY" for part, value in (("", 500), ("Unit", "nm"))}
    paths = [
        write_tiff(tmp_path / "a.ome.tif", section(), 0.25, ome=True, metadata=ome),
        write_dicom_slide(tmp_path / "b", section(), ImagedVolumeWidth=0.256),
        write_slide(tmp_path / "c.svs", section(), "0.25|AppMag = 10"),
        write_slide(tmp_path / "d.svs", section(), "0.25|AppMag = 20"),
    ]
    stated = [scale_slide(ListedSlide(path), Tiling(0.5, 32, 0.25), None).stated for path in paths]
    assert [(each.mpp, each.contradiction) for each in stated] == [
        (0.5, "its TIFF resolution implies 0.25"),
        (0.25, "its imaged width implies 0.5"),
        (0.25, "its 10× objective implies 1"),
        (0.25, ""),
    ]


def test_a_slide_of_several_files_changes_with_any_of_them_and_with_no_other(tmp_path):
    dicom, mirax = write_dicom_slide(tmp_path, section()), tmp_path / "m.mrxs"
    (tmp_path / "m").mkdir()
    mirax.touch()
    before = [sampled_fingerprint(path) for path in (dicom, mirax)]
    write_dicom_slide(tmp_path, section(seed=1), series="1.9")
    assert [sampled_fingerprint(path) for path in (dicom, mirax)] == before
    write_dicom_slide(tmp_path, section(seed=1), levels=(2,))
    (tmp_path / "m/Data0000.dat").touch()
    assert not {sampled_fingerprint(path) for path in (dicom, mirax)} & set(before)


def test_real_slides(real_data):
    with Slide(real_data / "slides/cmu-1-small-region.svs") as slide:
        assert slide.mpp == 0.499
        tiles = tiles_on_tissue(slide.overview(512), slide.size, 224, Tiling(0.5, 224, 0.25))
        brightness = [np.mean(slide.region((x, y, 224, 224), (8, 8))) for x, y in tiles.corners.tolist()]
    assert 30 < len(brightness) < 60 and max(brightness) < 235  # of 117 places; its glass is brighter
    with Slide(real_data / "slides/tcga-cr-7395-01a-01-ts1.svs") as slide:
        assert slide.mpp is None
