import json

import h5py
import numpy as np
import pytest
import tifffile
from PIL import Image

from cvrunner.core.errors import InputError
from cvrunner.slides.slide_list import ListedSlide
from cvrunner.slides.tiling import Tiling, scale_slide
from cvrunner.slides.tissue_files import CoordinatesFile, MaskFile
from tests.slides.synthetic_slides import section, write_slide

TILING = Tiling(0.5, 32, 0.25)
MASK = np.zeros((6, 8), np.uint8)
MASK[0, 1] = MASK[5, 6] = 1
CORNERS = [[64, 0], [384, 320]]
TRIDENT = {"patch_size": 32, "patch_size_level0": 64, "level0_width": 512, "level0_height": 384}
CLAM = {"patch_size": 16, "patch_level": 1, "downsample": (4.0, 4.0002), "level_dim": (128, 96)}


@pytest.fixture
def slide(tmp_path):
    return scale_slide(ListedSlide(write_slide(tmp_path / "a.svs", section())), TILING, None)


def coordinates(path, corners, attributes):
    with h5py.File(path, "w") as file:
        file.create_dataset("coords", data=corners).attrs.update(attributes)
    return CoordinatesFile(path)


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA", "LA", "I;16"])
def test_a_mask_is_tissue_wherever_it_is_not_0(slide, tmp_path, mode):
    Image.fromarray(MASK * (255 if mode == "1" else 1)).convert(mode).save(tmp_path / "a.png")
    assert MaskFile(tmp_path / "a.png").tiles(slide, TILING).corners.tolist() == CORNERS


def test_a_mask_may_be_a_tiff_of_any_size(slide, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", 2 * MASK.repeat(64, 0).repeat(64, 1), tile=(64, 64))
    assert MaskFile(tmp_path / "a.tif").tiles(slide, TILING).corners.tolist() == CORNERS


def test_polygons_keep_their_holes_and_the_islands_in_them(slide, tmp_path):
    def square(low, high):
        return [[low, low], [high, low], [high, high], [low, high], [low, low]]

    shapes = [("MultiPolygon", [[square(128, 192)]]), ("Polygon", [square(0, 320), square(64, 256)]), ("Point", [9, 9])]
    features = [{"type": "Feature", "geometry": {"type": kind, "coordinates": rings}} for kind, rings in shapes]
    (tmp_path / "a.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    cells = MaskFile(tmp_path / "a.geojson").tiles(slide, TILING).corners // 64
    assert cells.tolist() == [[x, y] for y in range(5) for x in range(5) if {x, y} & {0, 4} or x == y == 2]


@pytest.mark.parametrize(
    ("mask", "cause"),
    [(MASK.T, "6 × 8, which is not the shape"), (MASK + 1, "none of its pixels is 0"), (0 * MASK, "without a tile")],
)
def test_a_wrong_mask_is_refused(slide, tmp_path, mask, cause):
    Image.fromarray(mask).save(tmp_path / "a.png")
    with pytest.raises(InputError, match=rf"a\.png: .*{cause}"):
        MaskFile(tmp_path / "a.png").tiles(slide, TILING)


@pytest.mark.parametrize("attributes", [TRIDENT, CLAM])
def test_coordinates_keep_their_places_and_their_order(slide, tmp_path, attributes):
    tiles = coordinates(tmp_path / "a.h5", [[301, 7], [11, 350]], attributes).tiles(slide, TILING)
    assert (tiles.corners.tolist(), tiles.side) == ([[301, 7], [11, 350]], 64)


@pytest.mark.parametrize(
    ("corners", "attributes", "cause"),
    [
        (CORNERS, TRIDENT | {"patch_size_level0": 128}, "32 microns wide, not 16; they need --tile-size 32 --mpp 1"),
        (CORNERS, CLAM | {"level_dim": (256, 96)}, "for a slide of 1024 × 384"),
        (CORNERS, {}, "do not state the tiles' size"),
        ([[512, 0]], TRIDENT, "lie outside"),
        ([[np.nan, 0]], TRIDENT, "lie outside"),
        ([[0, 0, 0, 0]], TRIDENT, r"shape \(1, 4\)"),
        ([], TRIDENT, "without a tile"),
    ],
)
def test_coordinates_of_another_slide_or_scale_are_refused(slide, tmp_path, corners, attributes, cause):
    with pytest.raises(InputError, match=cause):
        coordinates(tmp_path / "a.h5", corners, attributes).tiles(slide, TILING)


def test_a_slide_finds_its_own_file_and_never_itself_or_anothers(tmp_path):
    (tmp_path / "patches").mkdir()
    for name in ("a.tif", "A_mask.png", "b.png", "c.png", "patches/a_patches.h5"):
        (tmp_path / name).touch()
    slides = {name: tmp_path / f"{name}.tif" for name in ("a", "b", "b.ome", "c.ome")}
    found = {name: file.path.name for name, file in MaskFile.match(tmp_path, slides).items()}
    assert found == {"a": "A_mask.png", "b": "b.png", "c.ome": "c.png"}
    assert CoordinatesFile.match(tmp_path, slides) == {"a": CoordinatesFile(tmp_path / "patches/a_patches.h5")}
    with pytest.raises(InputError, match="a file for none of the slides"):
        MaskFile.match(tmp_path / "patches", slides)
    (tmp_path / "b.geojson").touch()
    with pytest.raises(InputError, match="are all for the slide b"):
        MaskFile.match(tmp_path, slides)
