import base64
import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import brier_score_loss, log_loss, roc_auc_score

import cvrunner
from cvrunner.report.build import report_run
from cvrunner.report.latex import escape, tabular
from cvrunner.report.results import analyse_run
from cvrunner.report.tables import all_tables
from cvrunner.report.wording import difference_in_words
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.record import FORMAT_VERSION
from cvrunner.runs.stored import read_run
from tests.report.synthetic_runs import AWKWARD, synthetic_run
from tests.stored_tables import assert_same_table
from tests.studies import invoke, read_table

STORED = Path(__file__).parents[1] / "stored"
BROWSER = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
LINK_TO_A_FILE = re.compile(r"""(src|href)=["'](?!data:|#)""")


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = synthetic_run(tmp_path_factory.mktemp("small"), 8, patient_ids=True)
    report_run(folder, draw=False)
    return folder


@pytest.fixture(scope="module")
def illustrated(small, tmp_path_factory):
    """The same run with its figures, which only a browser needs and which are slow to draw."""
    if not BROWSER:
        pytest.skip("Chromium is not installed")
    folder = RunFolder(shutil.copytree(small.path, tmp_path_factory.mktemp("illustrated") / "run"))
    report_run(folder)
    return folder


def test_a_single_magnification_is_not_compared_with_itself(tmp_path):
    results = analyse_run(read_run(synthetic_run(tmp_path, 8, repeats=1, magnifications=1)))
    assert [name for name, table in all_tables(results).items() if "40X" in tabular(table)] == []


def browse(page, tmp_path, *flags):
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND", "--no-first-run", f"--user-data-dir={tmp_path}/profile"]
    as_root = ["--no-sandbox"] * (os.geteuid() == 0)
    command = [BROWSER, "--headless", "--disable-gpu", *quiet, *offline, *as_root, *flags, page.as_uri()]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout


@pytest.mark.parametrize("width", [1280, 500])
@pytest.mark.slow
def test_the_page_opens_alone_in_a_browser_and_fits_the_window(illustrated, tmp_path, width):
    page = (illustrated.report.path("report.html")).read_text()
    assert not LINK_TO_A_FILE.search(page)
    measure = """<script>onload = () => {
        document.querySelectorAll('details').forEach(folded => folded.open = true);
        const boxes = [document.documentElement, ...(innerWidth > 1000 ? document.querySelectorAll('.table') : [])];
        document.title = [
            [...document.images].filter(image => image.naturalWidth > 0).length,
            boxes.filter(box => box.scrollWidth > box.clientWidth).length,
            document.querySelectorAll('b').length, document.body.innerText.includes('<b>x</b>')]}</script>"""
    # The page forbids scripts, so the copy that measures itself drops that line.
    (tmp_path / "alone.html").write_text(re.sub(r"<meta http-equiv.*", measure, page))
    shown = browse(tmp_path / "alone.html", tmp_path, f"--window-size={width},800", "--dump-dom")
    assert f"<title>{len(list(illustrated.report.path().glob('figures/*.png')))},0,0,true</title>" in shown


def test_ids_stay_text_in_every_format(small):
    assert set(pd.read_parquet(small.report.path("patients.parquet"))["patient"]) == set(AWKWARD)
    for path in (small.report.path("patients.csv"), small.path / "splits.csv"):
        assert set(read_table(path)["patient"]) == {*AWKWARD, "'=1+1"} - {"=1+1"}
    assert [escape(name) for name in AWKWARD[:3]] == [
        r"\textless{}b\textgreater{}x\textless{}/b\textgreater{}",
        r"\$a\_b\$",
        r"50\%\_\&",
    ]
    assert r"\$a\_b\$" in (small.report.path("latex/drivers.tex")).read_text()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
@pytest.mark.slow
def test_the_latex_tables_compile(small, tmp_path):
    body = "\n\n".join(path.read_text() for path in small.report.path().glob("latex/*.tex"))
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    )
    assert subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, input=b"").returncode == 0


def test_image_level_tables_match_scikit_learn(small):
    stored = read_run(small)
    rows = stored.image_predictions.query("role == 'test' and backbone == 'resnet50.a1_in1k'")
    rows = rows.join(stored.images[["patient", "label"]], on="image").assign(before=expit(rows["logit"]))
    images = rows.groupby(["repeat", "fold", "patient", "image"])[["label", "before", "probability"]].mean()

    first, ours = images.loc[0, 0], read_table(small.report.path("calibration.csv")).iloc[1]
    assert ours["nll_before"] == pytest.approx(log_loss(first["label"], first["before"]))
    assert ours["brier_after"] == pytest.approx(brier_score_loss(first["label"], first["probability"]))
    overall = read_table(small.report.path("image_metrics.csv")).query("magnification == 'all'").iloc[1]
    aurocs = [roc_auc_score(own["label"], own["probability"]) for _, own in images.groupby("repeat")]
    assert overall["auroc"] == pytest.approx(np.mean(aurocs))
    correct = (images["probability"] >= 0.5) == images["label"]
    assert overall["mean_patient_accuracy"] == pytest.approx(correct.groupby("patient").mean().mean())


def test_a_fixed_split_is_called_exploratory_and_can_leave_patient_images_out(tmp_path, blank_figures):
    folder = synthetic_run(tmp_path, 30, "fixed-split")
    report_run(folder)
    example = base64.b64encode((folder.report.path("figures/examples.png")).read_bytes()).decode()
    assert example in (folder.report.path("report.html")).read_text()
    assert not LINK_TO_A_FILE.search(folder.report.path("report.html").read_text())
    assert invoke("report", tmp_path, "--no-examples").exit_code == 0

    page = (folder.report.path("report.html")).read_text()
    assert example not in page
    assert not list(folder.report.path().glob("figures/examples.*"))
    for phrase in ("This fixed split is exploratory", "in-sample", "Validation patients: probabilities", "22 training"):
        assert phrase in page
    assert read_table(folder.report.path("validation/patients.csv"))["patient"].nunique() == 4


@pytest.mark.parametrize("name", ["format-1-cv", "format-1-fixed-split"])
@pytest.mark.slow
def test_a_stored_run_opens_whole_without_ray_or_torch(tmp_path, name):
    """Never regenerate these runs: they stand for the folders that users hold."""
    run = shutil.copytree(STORED / name, tmp_path / "run")
    blocked = "import sys; sys.modules.update(ray=None, timm=None, accelerate=None)"
    if name != "format-1-cv":  # drawing is slow, so one run stands for both
        blocked += "; from cvrunner.report import figures; figures.PATIENT_FIGURES.clear()"
    script = f"{blocked}; from cvrunner.cli import app; app(standalone_mode=False); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, "report", run], check=True, capture_output=True)
    for table in (STORED / name).glob("report/*.csv"):
        assert_same_table(run / "report" / table.name, table, atol=1e-8)
    assert (run / "report/figures/examples.pdf").exists()
    assert invoke("status", run).output.startswith("complete")
    assert len(cvrunner.load_run(run).patients) == len(read_table(STORED / name / "report/patients.csv"))


@pytest.mark.parametrize(("spread", "flagged"), [(0.05, True), (0.3, False)])
def test_a_collapsed_attention_network_is_flagged(small, spread, flagged):
    stored = read_run(small)
    squeezed = stored.probabilities.assign(probability=0.5 + spread * (2 * stored.probabilities["label"] - 1))
    warnings = analyse_run(replace(stored, probabilities=squeezed)).warnings
    assert any("nearly every patient about 0.5" in warning for warning in warnings) == flagged


def test_a_tiny_difference_is_not_written_as_zero():
    row = {"difference": 3.8e-5, "low": -2.8e-4, "high": 3.61e-4}
    assert difference_in_words(row) == "0.00004 (−0.00028 to 0.00036)"


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"format_version": FORMAT_VERSION + 1}))
    for command in ("report", "status"):
        result = invoke(command, tmp_path)
        assert (result.exit_code, "written by a newer cvrunner" in result.stderr) == (2, True)


def test_the_report_survives_a_deleted_example_image_and_a_damaged_one(small, tmp_path, blank_figures):
    run = shutil.copytree(small.path, tmp_path / "run")
    first, second, *_ = sorted(run.glob("examples/*.jpg"))
    first.unlink()
    second.write_bytes(second.read_bytes()[:200])
    result = invoke("report", run)
    assert result.exit_code == 0, result.output
    assert (run / "report/figures/examples.png").exists()
