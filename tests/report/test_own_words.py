"""The report speaks of the user's study in the user's own words, and its files keep the code's."""

import io
import re

import docx
import numpy as np
import openpyxl
import pandas as pd
import pytest

from cvrunner.cohort.nouns import Nouns
from cvrunner.cohort.spellings import class_spellings
from cvrunner.config.nouns import unit_noun
from cvrunner.report.contents import build_contents
from cvrunner.report.excel_file import excel_file
from cvrunner.report.latex import escape, tabular
from cvrunner.report.tables.table import Cell, Table
from cvrunner.report.word_file import TEXT_INCHES, TURNED_INCHES, _layout, word_file
from cvrunner.report.wording import capitalised
from tests.report.conftest import results_in
from tests.studies import invoke, read_table, run_tiny


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The folder of a study of synthetic slide features, whose folds keep sites whole."""
    root, n, random = tmp_path_factory.mktemp("slides"), np.arange(50), np.random.default_rng(0)
    patient = n % 37
    table = pd.DataFrame({"Slide_ID": [f"s{each}" for each in n], "patient": patient, "Centre": patient // 2 % 6})
    table = table.assign(BAP1=np.where(patient == 36, "Unknown", np.where(patient % 2, "Mut", "WT")), pT=patient % 3)
    table.to_csv(root / "slides.csv", index=False)
    (root / "features").mkdir()
    for name, shift in zip(table["Slide_ID"], patient % 2, strict=True):
        np.save(root / f"features/{name}.npy", random.normal(shift, 1, (5, 4)).astype(np.float32))
    settings = {"image_column": "slide_id", "label_column": "bap1", "positive": "mut", "exclude": "unknown"}
    settings |= {"features": root / "features", "backbones": [], "group_by": "centre", "characteristics": ["pt"]}
    run_tiny(root / "slides.csv", root / "run", frozen=True, methods=["mean"], report=True, **settings)
    return root / "run"


@pytest.fixture(scope="module")
def contents(folder):
    return build_contents(results_in(folder), draw=False)


def test_the_first_screen_names_the_target_the_slides_and_the_sites(contents):
    assert contents.summary.title == "Predicting BAP1: Mut versus WT"
    assert contents.summary.task[0] == "The study predicts BAP1 for 36 patients (18 WT, 18 Mut), from 49 slides."
    assert contents.summary.task[2].startswith("The folds kept each of the 6 sites (the column Centre) whole")


def test_table_1_has_the_users_words_and_its_file_the_stored_ones(contents, folder):
    printed, stored = contents.tables["characteristics"], read_table(folder / "report/cohort.csv")
    assert printed.columns[2:] == ["WT", "Mut"]
    assert {"Slides", "pT, 0", "Centre, 0"} < {row[0].text for _, row in printed.rows}
    assert list(stored)[3:] == ["label_wt", "label_mut"]
    assert {"bags", "pt", "centre"} < set(stored["characteristic"])


def test_a_study_of_patients_alone_speaks_of_no_units_or_groups(contents):
    tables = [table for name, table in contents.tables.items() if name != "audit"]
    texts = [*contents.summary.paragraphs, *(text for _, text in contents.methods)]
    texts += [text for table in tables for text in (table.caption, *table.columns, *table.notes)]
    assert [text for text in texts if re.search(r"(?i)\b(groups?|units?|bags?(?!s? of vectors))\b", text)] == []


def test_rows_left_out_on_request_are_noted_and_are_no_warning(contents):
    assert "Left out 1 slide, because the label is 'unknown'." in contents.provenance["Notes on the data"]
    assert not any("Left out" in str(concern) for concern in contents.concerns)


def test_units_go_by_the_name_of_their_column(knees):
    assert results_in(knees).scored == "36 sides of 18 held-out patients"
    assert [unit_noun([name], {}) for name in ("LesionID", "eye", "x1")] == ["lesion", "eye", "unit"]
    assert unit_noun(["side"], {"unit": "knee"}) == "knee"


def test_the_terminal_has_the_same_nouns(folder, tmp_path):
    table = pd.read_csv(folder.parent / "slides.csv")
    table.assign(lesion_id=table.index).to_csv(tmp_path / "slides.csv", index=False)
    flags = ["--data", tmp_path / "slides.csv", "--features", folder.parent / "features", "--image-column", "slide_id"]
    flags += ["--label-column", "bap1", "--positive", "mut", "--exclude", "unknown"]
    said = invoke("audit", *flags, "--out", tmp_path / "patients").output
    assert "Cohort: 49 slides, 36 patients (" in said and "Note: Left out 1 slide, because" in said
    said = invoke("audit", *flags, "--unit", "lesion_id", "--out", tmp_path / "lesions").output
    assert re.search(r"Cohort: 49 slides, 49 lesions \(.*\) of 36 patients", said)


def test_rewording_leaves_the_names_of_files_and_of_settings():
    text = "Images of an image's unit, with 8 hidden units and `image` in image.png: image 1.png"
    expected = "Photographs of a photograph's eye, with 8 hidden units and `image` in image.png: image 1.png"
    assert Nouns("image", "photograph", "eye").reworded(text) == expected


def test_a_class_takes_its_commonest_spelling_and_a_name_keeps_its_case():
    cells = pd.Series(["luad", "LUAD", "LUAD", "LUSC|Mass", "other"])
    spelt = class_spellings(cells, "|", ["luad or lusc", "no mass", "other"])
    assert spelt == {"luad or lusc": "LUAD or LUSC", "no mass": "no Mass"}
    assert list(map(capitalised, ["pT", "p53", "PBRM1", "age"])) == ["pT", "p53", "PBRM1", "Age"]


def test_no_file_for_the_paper_shows_backticks(contents):
    table = Table("Code", "Set `a_b`.", ["Check"], rows=[("", [Cell("`age` alone")])])
    contents.tables["models"], contents.methods[0] = table, ("Data", "See `members.csv`.")
    document = docx.Document(io.BytesIO(word_file(contents)))
    assert "`" not in document.element.xml
    assert "See members.csv." in [paragraph.text for paragraph in document.paragraphs]
    book = openpyxl.load_workbook(io.BytesIO(excel_file(contents.sheets, {})))
    assert book.sheetnames == ["contents", "results", "appendix", "checklist"]
    assert {"age alone", *(contents.tables[name].title for name in ("characteristics", "models"))} < {
        cell.value for cell in book["results"]["A"]
    }
    assert escape(table.caption) == r"Set \texttt{a\_b}."


def test_latex_wraps_a_column_of_sentences():
    table = Table("", "", ["Check", "Result"], 2, [("", [Cell("Ids"), Cell("word " * 20)])])
    assert r"\begin{tabular}{lp{0.70\linewidth}}" in tabular(table)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        (3, ("Table Text", TEXT_INCHES)),
        (6, ("Table Text Medium", TEXT_INCHES)),
        (9, ("Table Text Small", TURNED_INCHES)),
    ],
)
def test_a_wide_table_gets_smaller_text_and_then_a_wider_page(columns, expected):
    table = Table("", "", ["AUROC"] * columns, rows=[("", [Cell("0.881", "0.826 to 0.936")] * columns)])
    assert _layout(table)[:2] == expected


def test_a_heading_stays_with_its_table_on_a_turned_page(contents):
    wide = Table("Wide", "", ["Measure"] * 12, rows=[("", [Cell("0.500", "0.400 to 0.600")] * 12)])
    contents.tables["operating_points"] = wide
    document = docx.Document(io.BytesIO(word_file(contents)))
    (turned,) = (each for each in document.sections if each.page_width > each.page_height)
    assert next(turned.iter_inner_content()).text == "Decisions"
