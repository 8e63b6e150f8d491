import hashlib
import shutil
from dataclasses import replace

import h5py
import numpy as np
import pandas as pd
import pytest
import timm
import torch
from PIL import Image

from cvrunner.backbones.backbone import BackboneOptions
from cvrunner.backbones.networks import choose_backbone, fetch
from cvrunner.cluster.resources import Request
from cvrunner.commands.embed import EmbedOptions, embed
from cvrunner.commands.embed import tasks as slide_tasks
from cvrunner.config.loading import load_config
from cvrunner.core.errors import InputError, RunError
from cvrunner.slides import tiling as cutting
from cvrunner.slides.feature_files import slide_has_changed, slide_of
from cvrunner.slides.tiling import MARK
from tests.slides.synthetic_slides import damage_a_tile, section, write_slide
from tests.studies import Transcript, invoke

SMALL = {"backbones": ["test_resnet"], "pretrained": False, "image_size": 32, "executor": "inline", "cpus_per_fit": 1}
CORNERS = [[x, y] for y in (64, 128) for x in (128, 192, 256, 320)]


def run(root, options=None, progress=None, **settings):
    progress = progress or Transcript()
    config = load_config(data=root / "slides", **SMALL | {"precision": "fp32"} | settings)
    embed(config, EmbedOptions(**options or {}), root / "features", progress)
    return progress


def embedded(progress):
    return sorted(task.title for task in progress.tasks.values())


def features_of(root, name):
    with h5py.File(root / f"features/h5_files/{name}.h5") as file:
        return file["features"][:]


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    root = tmp_path_factory.mktemp("embedded")
    write_slide(root / "slides/a.1.svs", section(), levels=(1, 2))
    write_slide(root / "slides/more/b.svs", section(seed=1))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cutting, "CHUNK_TILES", 3)
        run(root)
    return root


@pytest.fixture
def root(first, tmp_path):
    return shutil.copytree(first, tmp_path / "copy")


def test_each_row_is_the_networks_own_output_for_the_tile_at_its_coordinates(first):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(42)
        network = timm.create_model("test_resnet", num_classes=0).eval()
    tiles = np.stack([section()[y : y + 64 : 2, x : x + 64 : 2] for x, y in CORNERS]) / 255
    tiles = (tiles - network.pretrained_cfg["mean"]) / network.pretrained_cfg["std"]
    expected = network(torch.tensor(tiles).float().permute(0, 3, 1, 2)).detach()
    np.testing.assert_allclose(features_of(first, "a.1"), expected, atol=1e-5)
    assert (expected[1:] - expected[:-1]).abs().amax(dim=1).min() > 1e-3


def test_the_files_have_what_clam_and_trident_read(first):
    tensor = torch.load(first / "features/pt_files/a.1.pt", weights_only=True)
    np.testing.assert_array_equal(tensor, features_of(first, "a.1"))
    with h5py.File(first / "features/h5_files/a.1.h5") as file:
        assert file["coords"][:].tolist() == CORNERS and tensor.dtype == torch.float32
        stated = dict(file["coords"].attrs)
    names = ("patch_size", "patch_size_level0", "level0_magnification", "target_magnification", "level0_width")
    assert [stated[name] for name in names] == [32, 64, 40, 20, 512]
    assert slide_of(first / "features/h5_files/b.h5") == (first / "slides/more/b.svs").resolve()


def test_a_file_states_its_origin_and_knows_whether_its_slide_has_changed(root):
    features, slide = root / "features/h5_files/b.h5", root / "slides/more/b.svs"
    weights = fetch(choose_backbone("test_resnet", BackboneOptions()), 32, False, 42)[1]
    with h5py.File(features) as file:
        stated = {**file.attrs, **file["coords"].attrs}
    assert [stated[name] for name in ("backbone", "mpp", "patch_size")] == ["test_resnet", 0.5, 32]
    assert stated["weights_hash"] == hashlib.sha256(weights).hexdigest()[:20]
    assert not slide_has_changed(features, slide)
    assert slide_has_changed(features, write_slide(slide, section(seed=2)))


def test_the_thumbnail_marks_the_tiles_and_nothing_else(first):
    picture = np.asarray(Image.open(first / "features/thumbnails/a.1.jpg"), int)
    rows, columns = np.nonzero(np.abs(picture - section()).sum(axis=2) > np.abs(picture - MARK).sum(axis=2))
    assert (columns.min(), rows.min(), columns.max(), rows.max()) == (128, 64, 384, 192)


def test_only_slides_that_are_new_changed_or_incomplete_are_embedded_again(root):
    assert embedded(run(root, precision="auto")) == []
    before = features_of(root, "b")
    (root / "features/pt_files/b.pt").unlink()
    assert embedded(run(root, {"pt": False})) == []
    write_slide(root / "slides/a.1.svs", section(seed=2))
    write_slide(root / "slides/c.svs", section(seed=1))
    assert embedded(run(root)) == ["a.1", "b", "c"]
    np.testing.assert_array_equal(features_of(root, "b"), before)  # though in chunks of another size


@pytest.mark.parametrize(
    ("options", "settings", "cause"), [({"mpp": 1}, {}, "mpp 0.5, not 1.0"), ({}, {"seed": 1}, "with network ")]
)
def test_a_folder_never_mixes_features_of_two_kinds(root, options, settings, cause):
    with pytest.raises(InputError, match=cause):
        run(root, options, **settings)


def test_one_note_lists_the_settings_of_a_study_that_embedding_does_not_read(root):
    def notes(**settings):
        return [line for line in run(root, **settings).lines if line.startswith("Note")]

    assert notes(epochs=30, trust_remote_code=True) == []
    of_a_study = {"features": root / "features", "epochs": 3, "intensity": {"depth": 12}, "compile": "always"}
    assert notes(**of_a_study, retries=1) == [
        "Note: these settings have no effect on `embed`: compile, epochs, features, intensity, retries."
    ]


def test_a_file_that_cvrunner_did_not_write_is_left_alone(root):
    (root / "features/h5_files/b.h5").write_bytes(b"theirs")
    with pytest.raises(InputError, match="would overwrite"):
        run(root)
    (root / "features/embedding.json").unlink()
    with pytest.raises(InputError, match=r"holds features, but no embedding\.json"):
        run(root)
    assert (root / "features/h5_files/b.h5").read_bytes() == b"theirs"


def test_bad_slides_are_named_and_stop_no_other(tmp_path, monkeypatch):
    slides = tmp_path / "slides"
    good = write_slide(slides / "good.svs", section())
    (slides / "cut.svs").write_bytes(good.read_bytes()[:100])
    write_slide(slides / "glass.svs", section(tissue=(0, 0, 0, 0)))
    write_slide(slides / "unscaled.svs", section(), mpp=None)
    # The tissue is found at level 1, so this one fails only after some of its features have arrived.
    damage_a_tile(write_slide(slides / "torn.svs", section(), mpp=0.5, levels=(1, 4)), 2 * 8 + 5)
    monkeypatch.setattr(slide_tasks, "OVERVIEW", 128)
    monkeypatch.setattr(cutting, "CHUNK_TILES", 8)
    with pytest.raises(RunError, match="4 slides of 5 could not") as failure:
        run(tmp_path)
    for cause in ("cut.svs: it is cut", "glass.svs: no tile", "unscaled.svs: it states no", "torn.svs: it is damaged"):
        assert cause in str(failure.value)
    summary = pd.read_csv(tmp_path / "features/embedding.csv")
    assert summary["state"].tolist() == ["refused", "failed", "done", "failed", "refused"]
    assert {path.name for path in (tmp_path / "features").glob("*_files/*")} == {"good.h5", "good.pt"}
    with pytest.raises(RunError, match="3 slides of 5"):
        run(tmp_path, {"slide_mpp": 0.25})
    np.testing.assert_array_equal(features_of(tmp_path, "unscaled"), features_of(tmp_path, "good"))


def test_an_attempt_that_was_lost_halfway_leaves_no_trace_in_the_next(root, monkeypatch):
    before, once = features_of(root, "b"), slide_tasks.embed_slide

    def twice(job, node):
        lost = once(job, node)
        yield from (next(lost), next(lost) + 1)
        lost.close()
        yield from once(job, node)

    (root / "features/h5_files/b.h5").unlink()
    monkeypatch.setattr(cutting, "CHUNK_TILES", 3)
    monkeypatch.setattr(slide_tasks, "embed_slide", twice)
    run(root)
    np.testing.assert_array_equal(features_of(root, "b"), before)


def test_a_node_that_lacks_the_slide_says_so(root, monkeypatch):
    def elsewhere(job, node, work=slide_tasks.embed_slide):
        return work(replace(job, slide=replace(job.slide, path=root / "unmounted.svs")), node)

    (root / "features/h5_files/b.h5").unlink()
    monkeypatch.setattr(slide_tasks, "embed_slide", elsewhere)
    with pytest.raises(RunError, match="mount them at the same path"):
        run(root)


def test_a_gpu_gets_its_share_of_the_smallest_nodes_cpus():
    nodes = [{"CPU": 2}, {"CPU": 24, "GPU": 4}, {"CPU": 64, "GPU": 1}]
    requests = [Request(1, 1), Request(1, 0.5), Request(2, 0)]
    assert [slide_tasks.with_reader_cpus(request, nodes).cpus for request in requests] == [6, 3, 2]


def test_the_command_line(first, tmp_path):
    (tmp_path / "slides.csv").write_text("case_id,slide_id\np,a.1\n")
    command = ["embed", "--data", tmp_path / "slides.csv", "--image-root", first / "slides", "--out", tmp_path / "out"]
    network = ["--backbone", "test_resnet", "--no-pretrained", "--image-size", 32, "--executor", "inline"]
    assert "exactly one --backbone" in invoke(*command).output
    assert "--mpp must be from" in invoke(*command, *network, "--mpp", "nan").output
    result = invoke(*command, *network, "--mpp", 0.25, "--tile-size", 128, "--min-tissue", 0.4, "--no-pt")
    assert result.exit_code == 0 and "The features of 4 tiles of 1 slide" in result.output
    assert not (tmp_path / "out/pt_files").exists()
