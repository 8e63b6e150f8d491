import io
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.font_manager import fontManager
from matplotlib.text import Text
from PIL import Image
from sklearn.metrics import auc, confusion_matrix, roc_auc_score

from cvrunner.report import figures
from cvrunner.report.figures.labeller import family_for
from cvrunner.report.figures.style import figure_files, styled
from cvrunner.report.results import Results, analyse_run
from cvrunner.runs.stored import read_run
from tests.report.figures.pages import assert_fits_a_page
from tests.report.synthetic_runs import GRADES, synthetic_run, with_everything

EVERY = figures.PATIENT_FIGURES | figures.RUN_FIGURES | figures.SEARCH_FIGURES
OF_OTHER_OUTCOMES = ["kaplan_meier", "predicted_observed", "bland_altman"]
OF_CLASSES = ["roc", "calibration", "confusion", "decision_curve", "profiles"]


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cvrunner.aggregation.rules.attention_networks.EPOCHS", 5)
        binary = synthetic_run(tmp_path_factory.mktemp("binary"), 82)
    ordinal = synthetic_run(tmp_path_factory.mktemp("ordinal"), 60, target=GRADES, methods=["mean"])
    return {
        "binary": analyse_run(with_everything(read_run(binary))),
        "ordinal": analyse_run(with_everything(read_run(ordinal))),
    }


@pytest.fixture(autouse=True)
def style():
    with styled():
        yield


def drawn(name, results):
    return EVERY[name][1](results)


def texts(figure):
    return [text.get_text() for text in figure.findobj(Text)]


@pytest.mark.parametrize(
    ("study", "name"),
    [
        *(("binary", name) for name in EVERY if name not in OF_OTHER_OUTCOMES),
        *(("ordinal", name) for name in OF_CLASSES),
    ],
)
def test_a_figure_fits_a_page_without_overlapping_or_clipped_text_an_empty_panel_or_an_id(
    studies, monkeypatch, study, name
):
    figure = drawn(name, studies[study]).figure
    assert_fits_a_page(figure, monkeypatch)
    assert [text for text in texts(figure) if "DC-14" in text or "$a_b$" in text] == []


@pytest.mark.parametrize("name", ["errors", "patient_differences", "decision_changes"])
def test_ids_appear_on_request_and_stay_text(studies, name):
    results = replace(studies["binary"], patient_ids=True)
    ids = [
        text
        for text in drawn(name, results).figure.findobj(Text)
        if "DC-14" in text.get_text() or "$a_b$" in text.get_text()
    ]
    assert {text.get_parse_math() for text in ids} == {False}


@pytest.mark.parametrize(("name", "dpi"), [("calibration", 600), ("confusion", 300)])
def test_the_files_have_a_journals_resolution(studies, name, dpi):
    files = figure_files(name, drawn(name, studies["binary"]).figure)
    png = Image.open(io.BytesIO(files[f"{name}.png"]))
    assert (png.width, round(png.info["dpi"][0])) == (2100, dpi)
    assert files[f"{name}.pdf"].startswith(b"%PDF")


@pytest.mark.parametrize("study", ["binary", "ordinal"])
def test_a_confusion_matrix_counts_whole_patients_at_the_folds_thresholds(studies, study):
    results = studies[study]
    rows = results.held_out.query("repeat == 0 and backbone == @results.primary_model[0] and method == 'mean'")
    p = results.target.values(rows, "probability")
    expected = confusion_matrix(rows["label"], p[:, 0] >= 0.4 if study == "binary" else p.argmax(axis=1))
    cells = drawn("confusion", results).figure.axes[0].texts
    assert [int(cell.get_text().split()[0]) for cell in cells] == expected.ravel().tolist()


def test_the_forest_plot_shows_the_intervals_of_the_primary_metric_and_the_margin(studies):
    results = replace(studies["ordinal"], primary_metric="auroc")
    (axes,), (row,) = drawn("forest", results).figure.axes, results.verdict_rows.to_dict("records")
    assert list(axes.lines[0].get_xdata()) == [row["low"], row["high"]]
    assert (axes.get_xlabel(), axes.get_title("right")) == ("Difference in AUROC", "method →\nbetter")
    assert (axes.patches[-1].get_x(), axes.patches[-1].get_width()) == (-0.05, 0.1)


def test_compare_draws_the_curves_of_every_run(studies):
    means = studies["binary"].held_out.query("method == 'mean'")
    runs = [
        means.assign(backbone=f"run{n}:" + means["backbone"].str[:3], probability=means["probability"] ** n)
        for n in (1, 2, 3, 4)
    ]
    results = Results(pd.concat(runs), ("run1:swi", "mean"), [])
    assert [name[:4] for name in texts(drawn("roc", results).figure) if "AUROC" in name] == ["run1", "run2", "run3"]
    figure = drawn("curves", results).figure
    assert len({name.split()[0] for name in texts(figure) if "AUROC" in name}) == 8
    first = runs[0].query("backbone == 'run1:swi'").groupby("repeat")
    expected = np.mean([roc_auc_score(own["label"], own["probability"]) for _, own in first])
    assert auc(*figure.axes[0].lines[0].get_data()) == pytest.approx(expected, abs=0.003)


def test_a_name_is_drawn_in_a_font_that_has_it_or_else_explained_and_never_as_boxes(studies, monkeypatch, request):
    bundled = [font for font in fontManager.ttflist if "mpl-data" in font.fname]
    monkeypatch.setattr(fontManager, "ttflist", bundled)
    request.addfinalizer(family_for.cache_clear)
    family_for.cache_clear()
    script = "\N{MATHEMATICAL SCRIPT CAPITAL A}"  # which STIX has, and DejaVu Sans lacks
    drawing = drawn("confusion", replace(studies["binary"], labels={"benign": script, "malignant": "恶性"}))
    with warnings.catch_warnings(action="error"):
        FigureCanvasAgg(drawing.figure).draw()
    assert [label.get_text() for label in drawing.figure.axes[0].get_yticklabels()] == [script, "[1]"]
    assert "[1] is 恶性" in drawing.caption


def test_a_single_magnification_is_not_compared_with_itself(tmp_path):
    results = analyse_run(read_run(synthetic_run(tmp_path, 8, repeats=1, magnifications=1, methods=["mean"])))
    assert "none are compared" in drawn("profiles", results)
    assert [axes.get_ylabel() for axes in drawn("fold_parameters", results).figure.axes] == ["Temperature"] * 2
    assert [axes.get_title() for axes in drawn("examples", results).figure.axes] == ["benign", "malignant"]
    assert set(EVERY) - set(figures.available(results)) == {"subgroups", "sites", "learning_curve", "trials"}
