"""A run knows how its bags were made, and goes on without those that are missing if it is told to."""

import json
import shutil
from types import SimpleNamespace

import h5py
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import cvrunner
from cvrunner.commands.embed import EmbedOptions, embed
from cvrunner.commands.explain import ExplainOptions, explain
from cvrunner.config.loading import load_config
from cvrunner.core.fingerprint import fingerprint
from cvrunner.report.build import report_run
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.stored import read_run
from cvrunner.slides.tiling import sampled_fingerprint
from tests.bags import as_npy, planted_bags, run_bags, write_cohort, write_trident
from tests.slides.synthetic_slides import section, write_slide
from tests.studies import Transcript, invoke, patients_csv

pytestmark = pytest.mark.slow

LABELS = np.arange(32) // 2 % 2
BAGS = planted_bags(LABELS, sizes=(5, 9), share=0.3)
NEW = pd.DataFrame({"slide_id": ["n0", "n1"], "case_id": ["n0", "n1"]})


def said(result):
    return " ".join(result.output.split())


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """16 patients of two slides each. One slide of p00 has no bag, and neither slide of p01."""
    root = tmp_path_factory.mktemp("origins")
    reading = write_cohort(root, LABELS, BAGS, write_trident, slides_each=2)
    for row in (1, 2, 3):
        (root / f"uni/{row}.a1.h5").unlink()
    settings = reading | {"features": root / "uni", "frozen": True, "methods": ["mean"]}
    lines = run_bags(root / "run", missing_files="exclude", **settings).lines
    return SimpleNamespace(root=root, run=root / "run", settings=settings, lines=lines)


def predicted(run, folder, *flags, write=write_trident, slides=("n0", "n1"), **stated):
    for row, slide in enumerate(slides):
        write(folder / "new", slide, -BAGS[row], **stated)
    NEW.to_csv(folder / "new.csv", index=False)
    where = "--data", folder / "new.csv", "--features", folder / "new", "--out", folder / "scores.csv"
    return invoke("predict", run, *where, *flags)


def test_a_missing_bag_is_an_error_that_names_the_way_out(study, tmp_path):
    with pytest.raises(cvrunner.InputError, match=r"no bag of 3.a1.svs\n`--missing-files exclude`"):
        run_bags(tmp_path, **study.settings)


def test_leaving_out_missing_bags_gives_the_run_of_a_table_without_their_rows(study, tmp_path):
    pd.read_csv(study.settings["data"]).drop(index=[1, 2, 3]).to_csv(tmp_path / "t.csv", index=False)
    run_bags(tmp_path / "run", **study.settings | {"data": tmp_path / "t.csv"})
    assert patients_csv(study.run) == patients_csv(tmp_path / "run")
    assert study.lines[1:3] == [
        f"Note: Missing from {study.root / 'uni'}: 1.a1.svs, 2.a1.svs, 3.a1.svs.",
        "Note: Left out 3 slides, because the feature file is missing. That is all of 1 patient: p01.",
    ]


def test_the_report_gives_the_origin_and_counts_the_missing_bags(study, tmp_path):
    run = shutil.copytree(study.run, tmp_path / "run")
    report_run(RunFolder(run), draw=False)
    page = " ".join((run / "report/report.html").read_text().split())
    for text in (
        "computed by the encoder uni_v1 from tiles of 256 pixels at 20×.",
        "16 patients, with 32 slides",
        "3 slides and 1 patient, because the feature file is missing",
    ):
        assert text in page


def test_the_audit_leaves_out_the_same_rows(study, tmp_path):
    flags = [f"--{key.replace('_', '-')}={study.settings[key]}" for key in list(study.settings)[:4]]
    result = invoke("audit", *flags, "--missing-files", "exclude", "--no-scores", "--out", tmp_path)
    assert (result.exit_code, "Cohort: 29 slides, 15 patients" in said(result)) == (0, True)


def test_predict_leaves_a_patient_out_only_if_it_is_told_to_itself(study, tmp_path):
    refused = predicted(study.run, tmp_path, slides=["n1"])
    assert (refused.exit_code, "--missing-files exclude" in said(refused)) == (2, True)
    result = predicted(study.run, tmp_path, "--missing-files", "exclude", slides=["n1"])
    assert "That is all of 1 patient: n0." in said(result)
    assert pd.read_csv(tmp_path / "scores.csv")["patient"].tolist() == ["n1"]


def test_predict_does_not_leave_out_images_that_lie_beside_the_new_table(tmp_path):
    random = np.random.default_rng(0)
    for folder, rows in (("old", range(12)), ("new", range(11, 14))):
        (tmp_path / folder).mkdir()
        for row in rows:
            Image.fromarray(random.integers(256, size=(40, 40, 3), dtype=np.uint8)).save(
                tmp_path / f"{folder}/{row}.png"
            )
        table = pd.DataFrame({"image": rows, "patient": [f"{folder}{row}" for row in rows], "label": np.mod(rows, 2)})
        table.to_csv(tmp_path / folder / "t.csv", index=False)
    tiny = {"backbones": ["test_resnet"], "pretrained": False, "frozen": True, "image_size": 32}
    run_bags(tmp_path / "run", data=tmp_path / "old/t.csv", image_root=tmp_path / "old", **tiny)
    (tmp_path / "new/13.png").unlink()
    scored = cvrunner.predict(tmp_path / "run", tmp_path / "new/t.csv", missing_files="exclude").patients
    assert set(scored["patient"]) == {"new11", "new12"}


@pytest.mark.parametrize(
    ("stated", "cause"),
    [
        ({"encoder": "virchow"}, "the encoder is virchow, not uni_v1"),
        ({"target_magnification": 5}, "the scale is 5×, not 20×"),
        ({"patch_size": 224}, "the tile size is 224 pixels, not 256 pixels"),
    ],
)
def test_predict_refuses_bags_that_were_made_in_another_way(study, tmp_path, stated, cause):
    result = predicted(study.run, tmp_path, **stated)
    assert (result.exit_code, cause in said(result), (tmp_path / "scores.csv").exists()) == (2, True, False)


def test_predict_says_when_either_side_states_no_origin(study, tmp_path):
    older = shutil.copytree(study.run, tmp_path / "older")
    record = json.loads((older / "run.json").read_text())
    del record["arms"]["uni"]["provenance"]["origins"]
    (older / "run.json").write_text(json.dumps(record))
    scores = set()
    for name, run, write in (("a", study.run, write_trident), ("b", study.run, as_npy), ("c", older, write_trident)):
        result = predicted(run, tmp_path / name, write=write)
        assert ("do not both state their encoder, scale, tile size" in said(result)) == (name != "a")
        scores.add((tmp_path / name / "scores.csv").read_text())
    assert len(scores) == 1


def test_what_the_files_state_renames_no_fit_and_what_is_unsure_is_said(study, tmp_path):
    run, folder = shutil.copytree(study.run, tmp_path / "run"), shutil.copytree(study.root / "uni", tmp_path / "uni")
    (folder / "0.a1.h5").unlink()
    as_npy(folder, "0.a1.tif", BAGS[0])
    again = run_bags(run, missing_files="exclude", **study.settings | {"features": folder})
    assert not again.worked("fit")
    text = " ".join(again.lines)
    assert "is used: 0.a1.tif.npy for 0.a1.svs." in text and "not checked: 0.a1.tif.npy." in text
    assert "For 1 bag, the file did not say so." in read_run(RunFolder(run)).record.arms["uni"].text.preparation


def test_each_magnification_has_its_own_scale(tmp_path):
    reading = write_cohort(tmp_path, LABELS, BAGS, write_trident, slides_each=2)
    pd.read_csv(reading["data"]).assign(magnification=[20, 5] * 16).to_csv(reading["data"], index=False)
    for row in range(1, 32, 2):
        write_trident(tmp_path / "uni", f"{row}.a1", BAGS[row], target_magnification=5)
    run_bags(tmp_path / "run", "fixed-split", features=tmp_path / "uni", frozen=True, **reading)
    sentence = read_run(RunFolder(tmp_path / "run")).record.arms["uni"].text.preparation[0]
    assert sentence.endswith("from tiles of 256 pixels at 5× (for 5X) and tiles of 256 pixels at 20× (for 20X).")
    write_trident(tmp_path / "new", "n0", -BAGS[0])
    assert (
        len(cvrunner.predict(tmp_path / "run", NEW[:1].assign(magnification=20), features=tmp_path / "new").images) == 1
    )
    with pytest.raises(cvrunner.InputError, match="the scale is 20×, not 5×"):
        cvrunner.predict(tmp_path / "run", NEW[:1].assign(magnification=5), features=tmp_path / "new")


def embed_into(out, slides, mpp=0.5, **settings):
    tiny = {"backbones": ["test_resnet"], "pretrained": False, "image_size": 32, "executor": "inline"}
    embed(load_config(data=slides, cpus_per_fit=1, **tiny | settings), EmbedOptions(mpp=mpp), out, Transcript())
    return out


@pytest.fixture(scope="module")
def embedded(tmp_path_factory):
    """A run on the features of `embed`, in which `s0.ome.tif` and `s0.svs` are two patients' slides."""
    root, names = tmp_path_factory.mktemp("embedded"), ["s0.ome.tif", *(f"s{row}.svs" for row in range(11))]
    for seed, name in enumerate(names):
        write_slide(root / "slides" / name, section(seed=seed))
    write_slide(root / "new/n0.svs", section(seed=99))
    table = pd.DataFrame({"image": names, "patient": [f"p{row}" for row in range(12)], "label": [0, 1] * 6})
    table.to_csv(root / "t.csv", index=False)
    run_bags(root / "run", data=root / "t.csv", features=embed_into(root / "f", root / "slides"), frozen=True)
    return root


def as_first_release(root):
    """Its files stated neither the weights nor the slide's hash, and had this key."""
    settings = json.loads((root / "f/embedding.json").read_text())
    names = "network", "image_size", "mpp", "tile_size", "min_tissue", "precision", "tiling_version"
    for path in (root / "f/h5_files").iterdir():
        with h5py.File(path, "r+") as file:
            content = sampled_fingerprint(root / "f" / file.attrs["slide"])
            file.attrs["cvrunner_key"] = fingerprint({name: settings[name] for name in names}, content, 0.25)
            for name in ("weights_hash", "network", "slide_hash"):
                del file.attrs[name]


@pytest.mark.parametrize("files", ["h5_files", "pt_files"])
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"mpp": 1}, "the scale is 1 microns a pixel, not 0.5"),
        ({"seed": 1}, "the weights' hash is"),
        ({"normalisation": {"mean": [0.1], "std": [0.9]}}, "the network's hash is"),
        ({}, None),
    ],
)
def test_predict_knows_the_features_of_embed(embedded, tmp_path, files, change, cause):
    new, table = (
        embed_into(tmp_path, embedded / "new", **change) / files,
        NEW[:1].set_axis(["image", "patient"], axis=1),
    )
    if cause:
        with pytest.raises(cvrunner.InputError, match=cause):
            cvrunner.predict(embedded / "run", table, features=new)
    else:
        assert set(cvrunner.predict(embedded / "run", table, features=new).patients["patient"]) == {"n0"}


@pytest.mark.parametrize("is_older", [False, True])
def test_explain_draws_over_a_bags_own_slide_and_only_while_that_is_unchanged(embedded, tmp_path, is_older):
    root = shutil.copytree(embedded, tmp_path / "copy")
    if is_older:
        as_first_release(root)

    def notes(**where):
        options = ExplainOptions("p0", features=root / "f", **where)
        explain(root / "run", options, tmp_path / "out", progress := Transcript())
        return " ".join(line for line in progress.lines if line.startswith("Note"))

    assert notes() == notes(slides=root / "slides") == ""
    write_slide(root / "slides/s0.ome.tif", section(seed=50))
    assert "drawn without their slide" in notes() and "s0.ome.tif has changed since s0.ome.h5 was made" in notes()
    (root / "slides/s0.ome.tif").unlink()
    assert "has no slide s0.ome" in notes(slides=root / "slides")
