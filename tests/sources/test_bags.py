import os
from pathlib import Path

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
