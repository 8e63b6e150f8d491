"""What each tool's files state of their origin, and which origins may stand together."""

import numpy as np
import pytest
import torch

from cvrunner.core.errors import InputError
from cvrunner.sources.bag_manifest import BagManifest
from cvrunner.sources.bag_origin import Origin, read_origin
from tests.bags import as_clam, as_npy, grid, write_h5, write_trident

BAG = np.ones((3, 4), np.float32)


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        (
            {"extractor": "uni2", "unit": "um", "tile_size_um": 112.0, "tile_size_px": 224},
            Origin("uni2", mpp=0.5, tile_size=224, tile_microns=112),
        ),
        (
            {"extractor": "mahmood-uni-0a1b2c3d", "unit": "um", "tile_size": 256},
            Origin("mahmood-uni", tile_microns=256),
        ),
        (
            {"extractor": np.bytes_(b"STAMP-extract-1.1.1_xiyuewang-ctranspath-7c998680")},
            Origin("xiyuewang-ctranspath"),
        ),
        ({"encoder": "titan", "feat_type": "slide"}, Origin("titan")),
        ({"extractor": [1, 2], "encoder": "None", "tile_size_um": "wide", "tile_size_px": np.nan}, Origin()),
    ],
)
def test_stamps_attributes(tmp_path, attributes, expected):
    assert read_origin(write_h5(tmp_path / "a.h5", attributes, feats=BAG)) == expected


def test_tridents_attributes_come_before_the_names_of_its_folders(tmp_path):
    folder = tmp_path / "10x_512px_0px_overlap/features_conch_v15"
    assert read_origin(write_trident(folder, "a", BAG)) == Origin("uni_v1", magnification=20, tile_size=256)
    torch.save(BAG, folder / "b.pt")
    assert read_origin(folder / "b.pt") == Origin("conch_v15", magnification=10, tile_size=512)


def test_clam_and_a_folder_that_a_user_named_state_nothing(tmp_path):
    of_clam = write_h5(tmp_path / "a.h5", of_coords={"patch_size": 512}, features=BAG, coords=grid(3))
    paths = [of_clam, as_clam(tmp_path, "b", BAG), as_npy(tmp_path / "features_train", "c", BAG)]
    assert {read_origin(path) for path in paths} == {Origin()}


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        (Origin("a", "11", "33"), Origin("renamed", "11", "33"), []),
        (Origin("a", None, "33"), Origin("renamed", "11", "33"), []),
        (Origin("a", "11", "33"), Origin("a", "22", "44"), ["the weights' hash is 11, not 22"]),
        (Origin("a", "11", "33"), Origin("a", "11", "44"), ["the network's hash is 33, not 44"]),
        (Origin("UNI", mpp=0.5), Origin("uni", "11", magnification=20, tile_size=256), []),
        (Origin(mpp=1.14), Origin(mpp=256 / 224), []),
        (Origin(mpp=2), Origin(magnification=20), ["the scale is 2 microns a pixel, not 20×"]),
        (Origin(tile_microns=128), Origin(tile_microns=256), ["the tile's width is 128 microns, not 256 microns"]),
    ],
)
def test_only_what_both_state_can_differ(one, other, expected):
    assert one.differences(other) == expected


def test_one_error_names_each_bag_that_was_made_in_another_way(tmp_path):
    changes = [{"encoder": "virchow"}, {"target_magnification": 10}, {"patch_size": 512}, {}, {}]
    paths = [write_trident(tmp_path, row, BAG, **change) for row, change in enumerate(changes)]
    with pytest.raises(InputError) as error:
        BagManifest.of([*paths, as_npy(tmp_path, "silent", BAG)])
    assert sorted(str(error.value).replace(f"  - {tmp_path}/", "").splitlines()[1:]) == [
        "0.h5: it was not made as 4 of the 6 bags were: the encoder is virchow, not uni_v1",
        "1.h5: it was not made as 3 of the 6 bags were: the scale is 10×, not 20×",
        "2.h5: it was not made as 3 of the 6 bags were: the tile size is 512 pixels, not 256 pixels",
    ]


def test_the_tables_magnifications_may_differ_in_scale_but_not_in_encoder(tmp_path):
    paths = [write_trident(tmp_path, power, BAG, target_magnification=power) for power in (5, 20)]
    origins = BagManifest.of(paths, magnifications=["low", "high"]).origins
    assert {name: origin.magnification for name, origin in origins.items()} == {"low": 5, "high": 20}
    write_trident(tmp_path, 20, BAG, encoder="virchow")
    with pytest.raises(InputError, match="the encoder is virchow, not uni_v1"):
        BagManifest.of(paths, magnifications=["low", "high"])
