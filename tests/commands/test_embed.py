import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import timm
import torch
from PIL import Image

from cvrunner.backbones.backbone import BackboneOptions
from cvrunner.backbones.networks import choose_backbone, fetch
from cvrunner.cluster import inline
from cvrunner.cluster.node import forget_kept
from cvrunner.cluster.resources import Request
from cvrunner.commands.embed import EmbedOptions, embed
from cvrunner.commands.embed import tasks as slide_tasks
from cvrunner.config.loading import load_config
from cvrunner.core.errors import InputError, RunError
from cvrunner.models import frozen
from cvrunner.slides import feature_files
from cvrunner.slides import tiling as cutting
from cvrunner.slides.feature_files import slide_has_changed, slide_of
from cvrunner.slides.slide import Slide
from cvrunner.slides.tiling import MARK
from cvrunner.sources.bag_folder import BAG_SUFFIXES
from tests.slides.synthetic_slides import damage_a_tile, section, write_slide, write_tiff
from tests.studies import Transcript, invoke, wait_until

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


def test_a_slide_that_changes_while_the_command_runs_gets_no_features(root, monkeypatch):
    def after_a_change(job, node, work=slide_tasks.embed_slide):
        write_slide(job.slide.path, section(seed=5))
        return work(job, node)

    (root / "features/h5_files/b.h5").unlink()
    monkeypatch.setattr(slide_tasks, "embed_slide", after_a_change)
    with pytest.raises(RunError, match=r"b\.svs: it was changed or removed while the command ran"):
        run(root)
    assert not (root / "features/h5_files/b.h5").exists()
    assert (root / "slides/more/b.svs").is_file() and not (root / "features/.cvrunner-scratch").exists()


def test_one_network_embeds_all_the_slides(root, monkeypatch):
    builds, build = [], frozen.build
    monkeypatch.setattr(frozen, "build", lambda *arguments: builds.append(1) or build(*arguments))
    shutil.rmtree(root / "features")
    forget_kept()
    assert (len(embedded(run(root))), len(builds)) == (2, 1)


def test_the_next_tiles_are_read_while_the_last_are_embedded(root, monkeypatch):
    read, region = [], Slide.region
    monkeypatch.setattr(cutting, "CHUNK_TILES", 3)
    monkeypatch.setattr(Slide, "region", lambda *arguments: read.append(1) or region(*arguments))
    with Slide(root / "slides/more/b.svs") as slide:
        chunks = cutting.tile_chunks(slide, cutting.Tiles(slide.size, 64, np.array(CORNERS)), 32, threads=1)
        next(chunks)
        assert wait_until(lambda: len(read) >= 6, 30) and len(read) == 6
        chunks.close()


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


def said(progress):
    return "\n".join(progress.lines)


def files_of(root):
    return {path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_the_terminal_shows_the_scales_and_each_slide_that_is_unlike_the_rest(root):
    write_slide(root / "slides/coarse.svs", section(), mpp=0.5)
    write_slide(root / "slides/tenfold.svs", section(seed=1), mpp=0.025)
    write_slide(root / "slides/zoomed.svs", section(), mpp="0.25|AppMag = 5")
    with pytest.raises(RunError, match=r"tenfold\.svs: it states 0\.025 microns a pixel, which no slide scanner has"):
        run(root, progress=(progress := Transcript()))
    for part in ("0.25 (3 slides), 0.5 (1 slide)", "unlike it: coarse (0.5).", "zoomed (0.25 is used, but its 5× obj"):
        assert part in said(progress)
    assert "state: coarse (0.25 for 0.5), tenfold (0.25 for 0.025)." in said(run(root, {"slide_mpp": 0.25}))
    np.testing.assert_array_equal(features_of(root, "tenfold"), features_of(root, "b"))


def test_pen_marks_and_a_slide_with_few_tiles_are_named_on_every_repeat(tmp_path):
    pixels = section(tissue=(0, 0, 64, 64))
    pixels[256:] = (40, 140, 100)
    write_slide(tmp_path / "slides/marked.svs", pixels)
    for name in "ab":
        write_slide(tmp_path / f"slides/{name}.svs", section(tissue=(0, 0, 512, 384)))
    for _ in range(2):
        text = said(run(tmp_path))
        assert "pen marks: marked (16)" in text and "has 48 tiles, and these are unlike it: marked (1)" in text


def test_one_channel_saved_as_rgb_is_not_embedded_though_every_tile_is_asked_for(tmp_path):
    write_slide(tmp_path / "slides/a.svs", section()[..., [1, 1, 1]])
    with pytest.raises(RunError, match=r"a\.svs: its pixels are greyscale"):
        run(tmp_path, {"min_tissue": 0})


def test_a_users_mask_or_coordinates_place_the_tiles_of_the_slides_that_have_one(root):
    before, mask = features_of(root, "b"), np.zeros((6, 8), bool)
    mask[1, 3] = True
    Image.fromarray(mask).save(root / "b.png")
    assert embedded(progress := run(root, {"masks": root})) == ["b"] and "is detected: a.1" in said(progress)
    np.testing.assert_array_equal(features_of(root, "b"), before[[1]])
    assert embedded(run(root, {"masks": root})) == []
    with h5py.File(root / "b.h5", "w") as file:
        file.create_dataset("coords", data=[CORNERS[7], CORNERS[2]]).attrs.update(patch_size=64, patch_level=0)
    run(root, {"coords": root})
    np.testing.assert_array_equal(features_of(root, "b"), before[[7, 2]])
    assert pd.read_csv(root / "features/embedding.csv")["tissue_file"].fillna("").tolist() == ["", "b.h5"]


def test_an_ome_tiff_keeps_its_whole_name_beside_a_slide_of_the_shorter_one(root):
    write_tiff(root / "slides/b.ome.tif", section(seed=1), ome=True)
    assert embedded(run(root)) == ["b.ome"]
    np.testing.assert_array_equal(features_of(root, "b.ome"), features_of(root, "b"))


def test_another_slide_of_the_same_name_does_not_replace_a_slides_features(root):
    (root / "slides/more/b.svs").rename(root / "b.svs")
    (root / "slides/more/b.svs").symlink_to(root / "b.svs")
    assert embedded(run(root)) == []  # the same slide in another place
    config = load_config(data=write_slide(root / "other/b.svs", section(seed=2)), **SMALL)
    with pytest.raises(InputError, match="features of other slides of the same names"):
        embed(config, EmbedOptions(), root / "features", Transcript())


@pytest.mark.parametrize("refused", [["more/b.svs"], ["more/b.svs", "a.1.svs"]])
def test_cv_finds_no_features_of_a_refused_slide_until_it_is_accepted_again(root, refused):
    before = features_of(root, "b")
    for name in refused:
        (root / "slides" / name).write_bytes(b"")
    with pytest.raises((InputError, RunError), match=r"b\.svs: it is cut short"):
        run(root)
    assert not [name for name in files_of(root / "features") if "/b." in name and name.endswith(BAG_SUFFIXES)]
    assert pd.read_csv(root / "features/embedding.csv")["state"].tolist().count("refused") == len(refused)
    write_slide(root / "slides/a.1.svs", section(), levels=(1, 2))
    write_slide(root / "slides/more/b.svs", section(seed=1))
    assert embedded(run(root, precision="auto")) == [] and not (root / "features/refused").exists()
    np.testing.assert_array_equal(features_of(root, "b"), before)


def test_a_mistyped_scale_moves_no_features(root):
    before = files_of(root)
    with pytest.raises(InputError, match=r"made with mpp 0\.5, not 0\.05"):
        run(root, {"mpp": 0.05})
    assert files_of(root) == before


def test_a_changed_slide_loses_its_features_though_it_fails_before_its_first_tile(root):
    damage_a_tile(root / "slides/more/b.svs", 10)
    with pytest.raises(RunError, match="it is damaged"):
        run(root)
    assert {path.name for path in root.glob("features/*_files/*")} == {"a.1.h5", "a.1.pt"}


@pytest.mark.parametrize(("name", "size"), [("pt_files/b.pt", 0), ("pt_files/b.pt", 900), ("h5_files/b.h5", 3000)])
def test_a_truncated_file_is_written_again(root, name, size):
    whole = (path := root / "features" / name).read_bytes()
    path.write_bytes(whole[:size])
    assert embedded(run(root)) == ["b"]
    np.testing.assert_array_equal(torch.load(root / "features/pt_files/b.pt"), features_of(root, "b"))
    assert len(path.read_bytes()) == len(whole)


def test_features_that_the_user_changed_are_neither_reused_nor_replaced(root):
    torch.save(torch.zeros(1), root / "features/pt_files/b.pt")
    with pytest.raises(InputError, match=r"changed since: .*b\.pt"):
        run(root)


def test_the_last_slide_gets_the_threads_that_it_would_have_had_with_the_others(root, monkeypatch):
    threads = []
    monkeypatch.setattr(inline, "local_resources", lambda: {"CPU": 2})
    monkeypatch.setattr(slide_tasks, "embed_slide", lambda job, node: threads.append(job.threads) or iter(()))
    for name in ("b", "a.1"):
        (root / f"features/h5_files/{name}.h5").unlink()
        run(root, cpus_per_fit=None)
    assert threads == [1, 1, 1]


@pytest.mark.slow
def test_a_second_command_is_refused_while_the_first_works(root):
    class Second(Transcript):
        def changed(self, task=None):
            if "refused" not in self.lines:
                with pytest.raises(InputError, match="Another command is working"):
                    run(root, {"mpp": 1})
                self.say("refused")

    shutil.rmtree(root / "features")
    assert "refused" in run(root, progress=Second()).lines


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full, to which every write finds no space")
@pytest.mark.parametrize("files", [["/dev/full"], ["h5", "/dev/full"]])
def test_a_full_disk_is_named_and_a_repeat_finishes_the_work(first, root, tmp_path, monkeypatch, files):
    opened = ((tmp_path / name).open("w+b") for name in files)  # the .h5 file comes first, and then the .pt file
    (root / "features/h5_files/b.h5").unlink()
    with monkeypatch.context() as patch:
        patch.setattr(feature_files, "TemporaryFile", lambda dir: next(opened))
        with pytest.raises(RunError, match=r"is full\. Finished slides are kept"):
            run(root)
    assert embedded(run(root)) == ["b"] and files_of(root) == files_of(first)


@pytest.mark.slow
def test_a_repeat_after_a_kill_leaves_the_files_of_a_command_that_was_never_stopped(first, root, tmp_path):
    shutil.rmtree(root / "features")
    script = (
        "import os, pathlib, shutil, sys; from tests.commands.test_embed import run\n"
        "shutil.copyfileobj = lambda *_: os.kill(os.getpid(), 9)\n"
        "run(pathlib.Path(sys.argv[1]))"
    )
    (temporary := tmp_path / "temporary").mkdir()
    killed = subprocess.run([sys.executable, "-c", script, root], env=os.environ | {"TMPDIR": str(temporary)})
    left = " ".join(files_of(root))
    assert killed.returncode == -9 and "cvrunner-partial" in left and "weights-" in left
    run(root)
    assert files_of(root) == files_of(first) and not files_of(temporary)
    np.testing.assert_array_equal(features_of(root, "b"), features_of(first, "b"))


@pytest.mark.slow
def test_a_real_slide_in_dicom_gives_the_tiles_of_its_svs(real_data, tmp_path):
    (tmp_path / "slides").mkdir()
    for name in ("slide-dicom", "slides/cmu-1-small-region.svs"):
        (tmp_path / "slides" / name.removeprefix("slides/")).symlink_to(real_data / name)
    run(tmp_path, {"tile_size": 224})
    folder = tmp_path / "features/h5_files"
    with h5py.File(folder / "slide-dicom.h5") as dicom, h5py.File(folder / "cmu-1-small-region.h5") as svs:
        np.testing.assert_array_equal(dicom["coords"], svs["coords"])
        distances = np.linalg.norm(dicom["features"][:][:, None] - svs["features"][:], axis=2)
    # The DICOM was compressed again, so its features are only near those of the same tiles.
    assert len(distances) > 50 and np.diag(distances).mean() < 0.2 * distances.mean()
