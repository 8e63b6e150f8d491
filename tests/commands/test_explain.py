"""Where the model looked, on planted patches."""

import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from PIL import Image

from cvrunner.backbones.activation_map import activation_maps
from cvrunner.commands.explain import ExplainOptions, explain
from cvrunner.core.errors import InputError
from cvrunner.report.figures.labeller import Labeller
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.stored import read_run
from tests.bags import as_npy, as_stamp, grid, planted_bags, run_bags, write_cohort, write_h5
from tests.slides.synthetic_slides import write_slide
from tests.studies import Transcript, invoke

pytestmark = pytest.mark.slow

LABELS = np.arange(80) % 2  # with 30, whether a member finds the planted tiles is the seed's luck
BAGS = planted_bags(LABELS, sizes=(30, 31), share=0.1)  # the first 3 of 30


def explained(run, out, patient, **question):
    """The table of the patient's first picture, and what was said."""
    explain(run, ExplainOptions(patient, **question), out, progress := Transcript())
    return pd.read_csv(sorted(out.rglob("*.csv"))[0]), " ".join(progress.lines)


@pytest.fixture(scope="module")
def of_bags(tmp_path_factory):
    root = tmp_path_factory.mktemp("bags")
    reading = write_cohort(root, LABELS, BAGS, as_stamp)
    arms = [{"name": "mil", "learning_rate": 5e-3, "epochs": 20}, {"name": "mean", "learner": "probe"}]
    run_bags(root / "run", features=root / "uni", arms=arms, **reading)
    return root


def test_attention_lies_on_the_planted_tiles_over_their_slide(of_bags, tmp_path):
    write_slide(tmp_path / "slides/1.a1.svs", np.full((192, 384, 3), (255, 0, 255), np.uint8), mpp=4)
    said = invoke(
        "explain", of_bags / "run", "--patient", "p01", "--slides", tmp_path / "slides", "--out", tmp_path
    ).output
    table = pd.read_csv(tmp_path / "p01/mil/1.a1.svs.csv")
    assert "2 members" in said and "Note" not in said
    assert np.array_equal(table[["x", "y"]], grid(30) / 2)
    assert table["attention"].sum() == pytest.approx(1)
    assert table["attention"][:3].sum() > 0.5
    assert table["evidence"].idxmax() < 3
    drawn = np.asarray(Image.open(tmp_path / "p01/mil/1.a1.svs.png").convert("RGB"))
    assert (drawn == (255, 0, 255)).all(axis=2).mean() > 0.05


def test_the_gallery_shows_the_planted_tiles_and_the_scale_bar_has_its_length(of_bags, tmp_path, monkeypatch):
    slide, figures = np.full((192, 384, 3), (255, 0, 255), np.uint8), []
    slide[64:96, 64:160] = 0, 255, 0  # the first three tiles, each of 128 µm
    write_slide(tmp_path / "slides/1.a1.svs", slide, mpp=4)
    monkeypatch.setattr(Labeller, "set_fonts", lambda _, figure: figures.append(figure))
    explained(of_bags / "run", tmp_path, "p01", slides=tmp_path / "slides")
    assert (tmp_path / "p01/mil/1.a1.svs.tiles.png").exists()
    overview, gallery = figures
    colours = [tuple(np.median(axes.images[0].get_array().data, axis=(0, 1))) for axes in gallery.axes[:8]]
    assert colours[0] == (0, 255, 0) and colours.count((0, 255, 0)) == 3
    (bar,) = overview.axes[0].artists
    assert (bar.txt_label.get_text(), bar.size_bar.get_children()[0].get_width()) == ("200 µm", 200)


def test_no_slide_is_drawn_under_the_tiles_of_one_of_another_size(of_bags, tmp_path):
    stated = {"patch_size_level0": 8, "level0_width": 384, "level0_height": 192}
    write_h5(tmp_path / "f/1.a1.h5", of_coords=stated, features=BAGS[1], coords=grid(30) // 32)
    for height, note in ((192, False), (256, True)):
        write_slide(tmp_path / "slides/1.a1.svs", np.full((height, 384, 3), (255, 0, 255), np.uint8))
        where = {"features": tmp_path / "f", "slides": tmp_path / "slides"}
        _, said = explained(of_bags / "run", tmp_path / "out", "p01", arm="mean", **where)
        assert ("has 384 × 256 pixels, but 1.a1.h5 was made from a slide of 384 × 192" in said) == note
        drawn = np.asarray(Image.open(tmp_path / "out/p01/mean/1.a1.svs.png").convert("RGB"))
        assert (drawn == (255, 0, 255)).all(axis=2).any() != note


def test_a_pooled_slide_beside_all_its_tiles_coordinates_has_one_row_of_evidence(tmp_path):
    def as_pooled(folder, slide, bag):
        write_h5(folder / f"{slide}.h5", features=bag.mean(axis=0), coords=grid(len(bag)))

    reading = write_cohort(tmp_path, LABELS[:20], BAGS[:20], as_pooled)
    arms = [{"name": "mean", "learner": "probe"}, {"name": "mil", "epochs": 1}]
    run_bags(tmp_path / "run", features=tmp_path / "uni", arms=arms, **reading)
    table, said = explained(tmp_path / "run", tmp_path / "a", "p01")
    stored = read_run(RunFolder(tmp_path / "run")).image_predictions
    logits = stored.query("backbone == 'mean' and role == 'test' and image == 1")["logit"]
    assert table["evidence"].tolist() == [pytest.approx(logits.mean(), abs=1e-5)]
    assert "one vector for its whole slide" in said
    assert explained(tmp_path / "run", tmp_path / "b", "p01", arm="mil")[0]["attention"].tolist() == [1]


def test_only_members_that_held_the_patient_out_are_used(of_bags, tmp_path):
    run = read_run(RunFolder(copy := shutil.copytree(of_bags / "run", tmp_path / "run")))
    (own,) = run.splits.query("patient == 'p01' and role == 'test'")["fold"].unique()
    trained_on = run.splits.query("patient == 'p01' and role == 'train'")
    for fold, inner in trained_on[["fold", "inner"]].to_numpy():
        shutil.rmtree(copy / "fits" / run.record.folds[fold].fits[inner]["mean"], ignore_errors=True)
    as_npy(tmp_path / "moved", "1.a1", BAGS[1])
    table, said = explained(copy, tmp_path / "a", "p01", arm="mean", features=tmp_path / "moved")
    assert "no coordinates" in said and "attention" not in table
    logits = run.image_predictions.query("backbone == 'mean' and role == 'test' and image == 1")["logit"]
    assert table["evidence"].sum() == pytest.approx(logits.mean(), abs=1e-5)

    shutil.rmtree(copy / "fits" / run.record.folds[own].fits[0]["mean"])
    with pytest.raises(InputError, match="lacks the weights"):
        explained(copy, tmp_path / "b", "p01", arm="mean")


def test_what_cannot_be_explained_is_refused(of_bags, tmp_path):
    as_npy(tmp_path / "other", "1.a1", BAGS[2])
    for patient, question, message in (
        ("p1", {}, "no patient 'p1'. Did you mean"),
        ("p01", {"arm": "uni"}, "are mil, mean"),
        ("p01", {"of_class": "tumour"}, "--class"),
        ("p01", {"image": "zz"}, "--image"),
        ("p01", {"features": tmp_path / "other"}, "not the bag that the run scored"),
    ):
        with pytest.raises(InputError, match=message):
            explained(of_bags / "run", tmp_path / "out", patient, **question)
    assert not (tmp_path / "out").exists()


@pytest.fixture(scope="module")
def of_images(tmp_path_factory):
    """Each positive image has a red square of 24 pixels in one of the corners of its central crop."""
    root, random, corners = tmp_path_factory.mktemp("images"), np.random.default_rng(0), {}
    for row in range(60):
        pixels = random.normal(120, 10, (73, 113, 3)).astype(np.uint8)
        if row % 2:
            x, y = corners[f"p{row}"] = random.choice([28, 60]), random.choice([8, 40])
            pixels[y : y + 24, x : x + 24] = (250, 20, 20)
        Image.fromarray(pixels).save(root / f"{row}.png")
    rows = np.arange(60).astype(str)
    pd.DataFrame({"image": rows, "patient": "p" + rows, "label": np.arange(60) % 2}).to_csv(root / "t.csv", index=False)
    arms = [
        {"name": "frozen", "backbone": "test_resnet", "frozen": True},
        {"name": "tuned", "backbone": "test_vit", "epochs": 4, "schedule": "cosine"},
    ]
    settings = {"pretrained": False, "image_size": 64, "precision": "fp32", "batch_size": 8, "learning_rate": 1e-3}
    run_bags(root / "run", "fixed-split", data=root / "t.csv", arms=arms, **settings)
    roles = read_run(RunFolder(root / "run")).splits.query("label == 1").groupby("role")["patient"].agg(list)
    return SimpleNamespace(run=root / "run", corners=corners, roles=roles)


@pytest.mark.parametrize("arm", ["frozen", "tuned"])
def test_a_map_peaks_on_the_planted_patch(of_images, tmp_path, arm):
    for patient in of_images.roles["test"][:2]:
        table, _ = explained(of_images.run, tmp_path / patient, patient, arm=arm)
        side = table["x"][1] - table["x"][0]
        centre = table.loc[table["evidence"].idxmax(), ["x", "y"]].to_numpy() + side / 2
        assert (np.abs(centre - of_images.corners[patient] - 12) <= 13).all()


@pytest.mark.parametrize("role", ["train", "validation"])
def test_a_patient_who_was_never_held_out_is_refused(of_images, tmp_path, role):
    with pytest.raises(InputError, match="never held out"):
        explained(of_images.run, tmp_path, of_images.roles[role][0])


def test_under_average_pooling_the_map_is_zhous():
    torch.manual_seed(0)
    network, image = timm.create_model("test_resnet", num_classes=3).eval(), torch.randn(1, 3, 96, 96)
    with torch.no_grad():
        expected = torch.einsum("kc,chw->khw", network.fc.weight, network.forward_features(image)[0]) / 9
    expected -= expected.mean(dim=(1, 2), keepdim=True)
    np.testing.assert_allclose(activation_maps(network, image), expected, atol=1e-6)
