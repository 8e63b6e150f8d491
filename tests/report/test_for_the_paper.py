import io
import re
from dataclasses import replace

import docx
import openpyxl
import pandas as pd
import pytest
from PIL import Image

from cvrunner.report.checklist import checklist
from cvrunner.report.contents import RenderedFigure, build_contents
from cvrunner.report.excel_file import excel_file
from cvrunner.report.methods import methods_text
from cvrunner.report.outline import Section, figures
from cvrunner.report.tables.table import Table
from cvrunner.report.word_file import word_file
from tests.report.conftest import results_in
from tests.studies import read_table

TRIPOD = (
    "1 2 3a 3b 3c 4 5a 5b 6a 6b 6c 7 8a 8b 8c 9a 9b 9c 10 11 12a 12b 12c 12d 12e 12f 12g 13 14 15 16 17 18a 18b 18c "
    "18d 18e 18f 19 20a 20b 20c 21 22 23a 23b 24 25 26 27a 27b 27c"
)


@pytest.fixture(scope="module")
def results(hospitals):
    return results_in(hospitals)


def test_the_methods_give_each_arms_own_settings(results):
    text = dict(methods_text(results))
    frozen, both = text["Arm Frozen <i>net</i>"], text["Arm both"]
    assert "short side of 46 pixels and scored on a central 40-pixel crop" in frozen
    assert "a mean of 0.25, 0.25, 0.25 and a standard deviation of 0.125, 0.125, 0.125" in frozen
    assert ("C = 0.01" in frozen, "random search" in frozen) == (True, False)
    for phrase in ("central 32-pixel crop", "C as searched", "probe_c one of 0.1, 1", "fitted on age."):
        assert phrase in both
    assert text["Arm clinical"].startswith("An L2 logistic regression (C = 1) was fitted on age and sex.")
    assert "held out each of the 3 sites" in text["Design"]
    assert "reach a sensitivity of 0.9" in text["Measures"]


def test_the_page_keeps_the_readers_order_and_the_files_keep_code_names(hospitals):
    page = (hospitals / "report/report.html").read_text()
    ids = re.findall(r'<(?:section|h2) id="(\w+)"', page)
    assert ids == ["summary", "participants", "comparisons", "decisions", "subgroups", "sites", "appendix"]
    assert "<h1>Distinguishing ill from healthy</h1>" in page
    assert ("Frozen &lt;i&gt;net&lt;/i&gt;" in page, "<i>" in page) == (True, False)
    assert "magnification" not in page[: page.index('id="provenance"')].lower()
    for name in ("operating_points", "subgroups", "sites", "learning_curve"):
        assert set(read_table(hospitals / f"report/{name}.csv")["backbone"]) == {"frozen", "clinical", "both"}
    assert read_table(hospitals / "report/cohort.csv").iloc[0, 2:].tolist() == ["36", "18", "18"]


def test_the_checklist_has_every_item_and_claims_only_what_the_report_has(results, knees):
    def numbers(tables, column):
        return [each for table in tables for _, row in table.rows for each in row[column].text.split(", ") if each]

    with_sites, without = checklist(results), checklist(results_in(knees))
    for tables in (with_sites, without):
        assert sorted(numbers(tables.values(), 1)) == sorted([*TRIPOD.split(), "23a"])  # overall, and in subgroups
        assert sorted(map(int, numbers(tables.values(), 2))) == list(range(1, 45))
    items = {row[0].text: (row[1].text, row[2].text) for table in with_sites.values() for _, row in table.rows}
    assert items["Training, tuning and the choice of model"][0] == "12c"
    assert items["Fairness, and results in subgroups"][0] == "14, 23a"
    assert items["Which parts of the data were used"][1] == "10"
    assert "23b" in numbers([with_sites["checklist_report"]], 1)
    assert "23b" in numbers([without["checklist_authors"]], 1)


def test_the_workbook_keeps_text_as_text_and_numbers_as_numbers(monkeypatch):
    monkeypatch.setattr("cvrunner.report.excel_file.MAX_ROWS", 6)
    texts = ["007", "=1+1", "1e3", "https://example.org", "<r>M</r>", "{=A1}"]
    printed = Table("=title", "", ["=id"])
    for text in texts:
        printed.add(text)
    data = {"short": pd.DataFrame({"id": texts, "p": [0.25, None, *[1] * 4]}), "long": pd.DataFrame({"n": range(7)})}
    data = {name: rows.rename(columns={"id": "patient"}) for name, rows in data.items()} | {"no ids": data["short"]}
    book = openpyxl.load_workbook(io.BytesIO(excel_file({"printed": [printed]}, data)))
    assert book.sheetnames == ["contents", "printed", "short.csv"]
    for sheet in book.worksheets[1:]:
        assert [cell.value for cell in sheet["A"]][-6:] == texts
        assert {(cell.data_type, cell.hyperlink) for cell in sheet["A"]} == {("s", None)}
    assert [cell.value for cell in book["short.csv"]["B"]][:3] == ["p", 0.25, None]
    assert "long.csv has more than 6 rows" in book["contents"]["B3"].value


def test_the_word_file_has_the_methods_tables_and_figures_but_no_patients_picture(results):
    Image.new("RGB", (10, 10)).save(png := io.BytesIO(), "PNG")
    drawn = {name: RenderedFigure(name, "a \x01 caption", png=png.getvalue(), inches=3.5) for name in ("roc", "errors")}
    contents = build_contents(results, draw=False)
    contents = replace(contents, figures=drawn, main=[*contents.main, Section("errors", "Errors", figures("errors"))])
    document = docx.Document(io.BytesIO(word_file(contents)))
    paragraphs = [paragraph.text for paragraph in document.paragraphs]
    assert {text for _, text in contents.methods} < set(paragraphs)
    assert {"Table 1. The cohort, by class", r"Figure 1. roc. a \x01 caption"} < set(paragraphs)
    assert len(document.inline_shapes) == 1
    assert [[cell.text for cell in row.cells] for row in document.tables[0].rows[:2]] == [
        ["Characteristic", "All", "healthy", "ill"],
        ["Patients", "36", "18", "18"],
    ]
