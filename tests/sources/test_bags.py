import os
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
import torch

from cvrunner.core.errors import InputError
from cvrunner.inputs.bags.store import InstanceRange, write_bags
from cvrunner.inputs.workspace import seed_by_size
from cvrunner.sources.bag_file import read_bag, read_coordinates
from cvrunner.sources.bag_folder import BagFolder
from cvrunner.sources.bag_manifest import BagManifest
from tests.bags import SIDE, as_clam, as_npy, as_slideflow, as_stamp, as_trident, grid, store_of, write_h5
from tests.studies import start_python

BAG = np.random.default_rng(0).normal(size=(23, 6)).astype(np.float16)
SLIDE = "TCGA-A3-3306-01Z-00-DX1.bfd320d3-f3ec"


@pytest.mark.parametrize("write", [as_clam, as_trident, as_stamp, as_slideflow])
def test_each_tools_layout_gives_the_same_bag_and_the_same_tiles(tmp_path, write):
    path = write(tmp_path / "f", SLIDE, BAG)
    for cell in (SLIDE, f"{SLIDE}.svs", f"{SLIDE.lower()}.NDPI", f"{SLIDE}.h5", rf"D:\slides\{SLIDE}.svs"):
        assert [tmp_path / "f" / name for name in BagFolder(tmp_path / "f").find(cell)] == [path]
    assert np.array_equal(read_bag(path), BAG)
    assert len(set(BagManifest.of([path, as_npy(tmp_path, "copy", BAG.astype(np.float64))]).hashes)) == 1
    places = read_coordinates(path, len(BAG))
    pixels = 2 if places.unit == "µm" else 1
    assert np.array_equal(places.corners * pixels, grid(len(BAG)))
    assert places.side * pixels == SIDE


def test_a_cell_never_gets_another_slides_file(tmp_path):
    for name in ("a/1", "b/1", "s.1", "s.2", "S.2", "t.svs", "two", "._u"):
        as_npy((tmp_path / name).parent, Path(name).name, BAG)
    write_h5(tmp_path / "two.h5", features=BAG)
    expected = {
        **{"a/1.svs": ["a/1.npy"], "c/1.svs": [], "1": ["a/1.npy", "b/1.npy"], "s": [], "s.1": ["s.1.npy"], "u": []},
        **{"S.2": ["S.2.npy"], "t": ["t.svs.npy"], "two": ["two.h5", "two.npy"], "two.h5": ["two.h5"]},
    }
    assert {cell: BagFolder(tmp_path).find(cell) for cell in expected} == expected


@pytest.mark.parametrize(
    ("slide", "bag", "other"),
    [
        ("s0.ome.tif", "s0.ome", "s0.svs"),
        ("s0.OME.TIFF", "s0.OME", "s0.tif"),
        ("s0.ome.zarr", "s0.ome", "s0"),
        ("s0.nii.gz", "s0.nii", "s0.dcm"),
        ("s0.tif", "s0.tif", "s0.svs.h5"),
        ("s0.1.avs", "s0.1", "s0.avs"),
    ],
)
def test_a_slide_finds_the_bag_of_its_own_name_and_leaves_another_slides_alone(tmp_path, slide, bag, other):
    of_other = "s0.svs.npy" if other.endswith(".h5") else "s0.npy"
    for name in (f"{bag}.npy", of_other):
        np.save(tmp_path / name, BAG)

    def files():
        return [match.files for match in BagFolder(tmp_path).match([slide, other]).values()]

    assert files() == [[f"{bag}.npy"], [of_other]]
    (tmp_path / f"{bag}.npy").unlink()
    assert files() == [[], [of_other]]


def test_a_bag_that_lacks_a_whole_extension_is_no_exact_match_and_none_at_all_if_embed_named_it(tmp_path):
    as_clam(tmp_path, "s0", BAG)
    as_clam(tmp_path, "s1.ome", BAG)
    found = BagFolder(tmp_path).match(["s0.ome.tif", "s0.ome", "s1.svs"])
    assert [match.files for match in found.values()] == [["h5_files/s0.h5"], [], []]
    assert not found["s0.ome.tif"].is_exact
    (tmp_path / "embedding.json").touch()
    assert [BagFolder(root).find("s0.ome.tif") for root in (tmp_path, tmp_path / "pt_files")] == [[], []]


@pytest.mark.parametrize(
    "array", [BAG, BAG.astype(np.float32), np.asfortranarray(BAG.astype(">f8")), BAG[::2, 1:], BAG[0]], ids=range(5)
)
@pytest.mark.parametrize("zipped", [True, False])
def test_a_pt_file_may_hold_a_numpy_array_as_tridents_do(tmp_path, array, zipped):
    torch.save(array, tmp_path / "a.pt", _use_new_zipfile_serialization=zipped)
    assert np.array_equal(read_bag(tmp_path / "a.pt"), np.atleast_2d(array))


def test_a_pt_file_of_numpy_1_may_mix_arrays_and_tensors(tmp_path):
    content = {"features": torch.from_numpy(BAG), "coords": grid(23), "mpp": np.float32(1), "id": np.array(["a"], "O")}
    torch.save(content, tmp_path / "new.pt")
    with zipfile.ZipFile(tmp_path / "new.pt") as new, zipfile.ZipFile(tmp_path / "old.pt", "w") as old:
        assert b"numpy._core" in new.read("new/data.pkl")
        for name in new.namelist():
            old.writestr(name, new.read(name).replace(b"numpy._core", b"numpy.core"))
    assert np.array_equal(read_bag(tmp_path / "old.pt"), BAG)
    assert np.array_equal(read_coordinates(tmp_path / "old.pt", 23).corners, grid(23))


def test_arrays_load_in_threads_and_leave_what_the_caller_allowed_as_it_was(tmp_path):
    for row in range(40):
        torch.save(BAG + row, tmp_path / f"{row}.pt")
    with torch.serialization.safe_globals([np.ndarray, np.dtype]):
        before = set(torch.serialization.get_safe_globals())
        manifest = BagManifest.of([tmp_path / f"{row}.pt" for row in range(40)])
        assert set(torch.serialization.get_safe_globals()) == before
    assert np.allclose(manifest.means, [(BAG + row).mean(axis=0, dtype=float) for row in range(40)], atol=1e-5)


def test_an_array_in_a_pt_file_is_refused_if_it_is_empty_or_holds_objects(tmp_path):
    for array, cause in (
        (np.empty((0, 6), np.float32), "the bag is empty"),
        (np.array([[1.0, 2.0]], object), "not real numbers"),
        (np.array([MakesAFolder(tmp_path / "ran")]), "Python objects"),
    ):
        torch.save(array, tmp_path / "a.pt")
        with pytest.raises(InputError, match=cause):
            read_bag(tmp_path / "a.pt")
    assert not (tmp_path / "ran").exists()


STEPS = np.array([[1, 2], [3, 2], [3, 6]])  # no two tiles are neighbours


@pytest.mark.parametrize(
    ("attributes", "step", "expected"),
    [
        ({}, 224, 256),
        ({"extractor": "STAMP-extract-1.1.1_xiyuewang-ctranspath-7c998680"}, 224, 256),
        ({"unit": "um", "tile_size": 224}, 224, 224),
        ({"unit": np.bytes_(b"um"), "tile_size": 128.0}, 128, 128),
        ({"tile_size_um": 224}, 224, 224),
    ],
)
def test_each_release_of_stamp_gives_coordinates_in_microns(tmp_path, attributes, step, expected):
    tiles = read_coordinates(write_h5(tmp_path / "a.h5", attributes, feats=BAG[:3], coords=STEPS * step), 3)
    assert np.allclose(tiles.corners, STEPS * expected)
    assert (tiles.side, tiles.unit) == (pytest.approx(expected), "µm")


@pytest.mark.parametrize(("name", "step"), [("features", 224), ("feats", 512)])
def test_another_tools_coordinates_stay_in_pixels(tmp_path, name, step):
    tiles = read_coordinates(write_h5(tmp_path / "a.h5", coords=STEPS * step, **{name: BAG[:3]}), 3)
    assert (tiles.corners.tolist(), tiles.unit) == ((STEPS * step).tolist(), "pixels")


def test_a_bag_that_is_larger_than_the_free_memory_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=BAG.nbytes))
    with pytest.raises(InputError, match=r"1 bag:\n.*large.h5: the bag does not fit in the memory"):
        BagManifest.of([as_npy(tmp_path, "small", BAG), as_trident(tmp_path, "large", BAG)])


UNDER_A_LIMIT = """
import resource, sys, h5py, psutil, torch
from pathlib import Path
from cvrunner.core.errors import InputError
from cvrunner.sources.bag_file import read_bag

for spare in (20, 70):  # MB: too few to read a bag, and too few to convert it
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (spare << 20), -1))
    for path in sys.argv[1:]:
        try:
            read_bag(Path(path))
        except InputError as error:
            print(error)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_a_bag_that_exceeds_the_limit_of_the_process_is_named_in_every_format(tmp_path):
    bag = np.zeros((16_384, 1024), np.float32)  # 64 MB
    paths = [write(tmp_path, "big", bag) for write in (as_npy, as_trident, as_slideflow)]
    lines = start_python("-c", UNDER_A_LIMIT, *paths).communicate()[0].splitlines()
    assert [line.partition(": the bag does not fit in the memory")[0] for line in lines] == list(map(str, paths)) * 2


def test_a_pooled_slide_is_a_bag_of_one_and_no_value_is_rounded(tmp_path):
    pooled = np.array([1, 0.1, 1e6], np.float32)
    path = write_h5(tmp_path / "a.h5", features=pooled)
    assert np.array_equal(read_bag(path), pooled[None])
    assert read_coordinates(path, 1) is None
    torch.save({"features": torch.ones(1, 4, 3, dtype=torch.bfloat16, requires_grad=True)}, tmp_path / "b.pt")
    assert np.array_equal(read_bag(tmp_path / "b.pt"), np.ones((4, 3)))


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_one_error_names_every_bad_bag_and_no_code_runs(tmp_path):
    for name in "abc":
        as_npy(tmp_path, name, BAG)
    write_h5(tmp_path / "no-tiles.h5", features=np.empty((0, 6)))
    write_h5(tmp_path / "none.h5", features=np.empty(0))
    write_h5(tmp_path / "patches.h5", coords=grid(3))
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        file.create_dataset("features", (10**9, 6), "f4", chunks=True)
    (tmp_path / "cut.h5").write_bytes((tmp_path / "patches.h5").read_bytes()[:900])
    (tmp_path / "zero.pt").touch()
    as_npy(tmp_path, "narrow", BAG[:, :5])
    as_npy(tmp_path, "nan", np.where(np.arange(23)[:, None] < 2, np.nan, BAG))
    as_npy(tmp_path, "overflow", np.full((1, 6), 1e300))
    as_npy(tmp_path, "cube", np.ones((2, 3, 6)))
    as_npy(tmp_path, "words", np.array(["a"] * 6))
    as_npy(tmp_path, "objects", np.array([MakesAFolder(tmp_path / "ran")]))
    torch.save(MakesAFolder(tmp_path / "ran"), tmp_path / "code.pt")
    with pytest.raises(InputError) as error:
        BagManifest.of([*sorted(tmp_path.iterdir()), tmp_path / "gone.npy"])
    heading, *lines = str(error.value).replace(f"  - {tmp_path}/", "").splitlines()
    causes = dict(line.split(": ", 1) for line in lines)
    expected = {
        **dict.fromkeys(["no-tiles.h5", "none.h5", "zero.pt"], "is empty"),
        **dict.fromkeys(["cut.h5", "objects.npy", "gone.npy"], "cannot be read"),
        **{"patches.h5": "only: coords", "huge.h5": "limits", "narrow.npy": "5 features, but 3 of the 4 bags have 6"},
        **{"nan.npy": "not finite in 2 of 23", "overflow.npy": "not finite", "cube.npy": "(2, 3, 6)"},
        **{"words.npy": "not real numbers", "code.pt": "Python objects"},
    }
    assert heading == "Cannot use 14 bags:"
    assert [name for name, cause in expected.items() if cause not in causes[name]] == []
    assert not (tmp_path / "ran").exists()


def test_the_store_holds_each_instance_once_and_any_stretch_is_spread_over_the_bag(tmp_path):
    bags = [np.arange(2000.0).reshape(-1, 2), np.full((1, 2), 0.1), -np.arange(10.0).reshape(-1, 2)]
    store = store_of(tmp_path, bags)
    for row, bag in enumerate(bags):
        stored = store.read([InstanceRange(row, len(bag) // 2, len(bag))])
        assert sorted(stored.tolist()) == sorted(bag.astype(np.float32).tolist())
    assert np.histogram(store.read([InstanceRange(0, 950, 100)])[:, 0], 4, (0, 2000))[0].min() > 12
    assert np.allclose(
        BagManifest.of([tmp_path / f"{row}.npy" for row in range(3)]).means, [bag.mean(0) for bag in bags]
    )


def test_a_bag_that_changes_after_its_survey_is_refused(tmp_path):
    survey = BagManifest.of([as_npy(tmp_path, "a", BAG)])
    as_npy(tmp_path, "a", -BAG)
    with (tmp_path / "store").open("wb") as file, pytest.raises(InputError, match="changed"):
        write_bags(file, survey, seed_by_size)
