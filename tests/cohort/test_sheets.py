"""Whatever is written comes back row for row, or is refused."""

import csv
import io
import random
import zipfile

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cvrunner.cohort.headers import read_columns
from cvrunner.cohort.sheets import FileOptions, grid, workbook
from cvrunner.core.errors import InputError
from tests.cohort.tables import CLEAN, EXPECTED, read_with

NEEDED = {name: name for name in ("image", "patient", "label")}
PIECES = ["a", "Zoë", "007", "1.0", "NA", " ", ",", ";", "\t", "|", '"', '""', "'", "\n", "\r\n", "#", "\\", "€"]


def rows_of(path, **opening):
    return read_columns(path, NEEDED, lambda _: [], FileOptions(**opening)).cells.to_numpy().tolist()


def cohort_rows(count):
    return [[f"scans/{n}.png", f"p{n // 2}", ("benign", "malignant")[n // 2 % 2]] for n in range(count)]


@pytest.mark.parametrize("seed", range(150))
def test_valid_text_comes_back_row_for_row(tmp_path, seed):
    draw = random.Random(seed)

    def text():
        return "".join(draw.choices(PIECES, k=draw.randrange(5)))

    rows = [[f"i{n}{text()}", f"p{text()}", text(), text()] for n in range(draw.randrange(1, 12))]
    order, buffer = draw.sample(range(4), 4), io.StringIO()
    quoting, ending = draw.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]), draw.choice(["\n", "\r\n", "\r"])
    dialect = {"delimiter": draw.choice(",;\t|"), "quoting": quoting}
    for row in [["Image", "PATIENT", " label", "notes"], *rows]:
        # Under this ending the writer quotes both kinds of line break.
        csv.writer(line := io.StringIO(), lineterminator="\r\n", **dialect).writerow([row[n] for n in order])
        buffer.write(line.getvalue().removesuffix("\r\n") + ending * draw.choice([1, 1, 2]))
    content = draw.choice(["", f"Our cohort{ending}{ending}"]) + buffer.getvalue()
    (tmp_path / "t.csv").write_bytes(content.encode(draw.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])))
    assert rows_of(tmp_path / "t.csv") == [[cell.strip() for cell in row[:3]] for row in rows]


@pytest.mark.parametrize("seed", range(150))
def test_stray_quotes_lose_no_row_in_silence(tmp_path, seed):
    draw, rows = random.Random(seed), cohort_rows(48)
    notes = ['"see report', '5"', '"big" cell', 'a "b', '"', '""', '"x""']
    marked = dict(zip(draw.sample(range(48), 3), draw.choices(notes, k=draw.randint(1, 3)), strict=False))
    place, separator = draw.randrange(4), draw.choice(",;\t|")
    lines = [[*row[:place], marked.get(n - 1, "ok"), *row[place:]] for n, row in enumerate([list(NEEDED), *rows])]
    (tmp_path / "t.csv").write_text(draw.choice(["\n", "\r\n"]).join(map(separator.join, lines)), newline="")
    try:
        read = rows_of(tmp_path / "t.csv")
    except InputError as error:
        assert any(f"line {n + 2} opens a quote" in str(error) for n in marked)
    else:
        assert read == rows


@pytest.mark.parametrize("later", ["ok", '5"', '"again'])
def test_an_open_quote_is_refused_by_its_line(tmp_path, later):
    notes = {36: '"see report', 40: later}
    lines = [",".join([*row, notes.get(n, "ok")]) for n, row in enumerate(cohort_rows(48))]
    (tmp_path / "t.csv").write_text("\n".join(["image,patient,label,notes", *lines]))
    with pytest.raises(InputError, match="line 38 opens a quote"):
        rows_of(tmp_path / "t.csv")


def test_prose_over_several_lines_is_one_cell(tmp_path):
    table = pd.DataFrame(cohort_rows(4), columns=list(NEEDED)).assign(notes="Seen twice,\nfirm, round, red, and small")
    table.to_csv(tmp_path / "t.csv", index=False)
    assert rows_of(tmp_path / "t.csv") == cohort_rows(4)


@pytest.mark.parametrize(
    ("encoding", "words"), [("GBK", ("良性", "恶性")), ("Shift-JIS", ("良性", "悪性")), ("cp1251", ("да", "нет"))]
)
def test_the_encoding_can_be_named_and_is_asked_for(read, encoding, words):
    content = CLEAN.assign(image=CLEAN["image"].str.replace("é", "e"), label=[words[n] for n in CLEAN["label"]])
    root = read(CLEAN).root
    for name in content["image"]:
        (root / name).touch()
    content = content.to_csv(index=False).encode(encoding)
    cohort = read(content, encoding=encoding, positive=words[1])
    assert (cohort.target.classes, cohort.images["label"].tolist()) == (words, EXPECTED["label"])
    with pytest.raises(InputError, match="set `encoding`"):
        read(content, positive=words[1])


def save_workbook(path, **sheets):
    """A sheet whose name begins with `old` is hidden."""
    with pd.ExcelWriter(path, engine="openpyxl") as writer:
        for name, table in sheets.items():
            table.to_excel(writer, sheet_name=name, index=False, startrow=2, startcol=1)
            writer.sheets[name].sheet_state = "hidden" if name.startswith("old") else "visible"
    return path


def test_the_visible_sheet_is_read_unless_another_is_named(read, tmp_path):
    path = save_workbook(tmp_path / "t.xlsx", old=CLEAN[:4], Notes=pd.DataFrame(), Final=CLEAN)
    assert read_with(path).images.to_dict("list") == EXPECTED
    assert len(read_with(path, sheet="OLD").images) == 4
    with pytest.raises(InputError, match=r"no sheet 'Finel'. Did you mean 'Final'"):
        read_with(path, sheet="Finel")
    with pytest.raises(InputError, match=r"several sheets with these columns: 'A', 'B'. Choose by --sheet"):
        read_with(save_workbook(path, A=CLEAN, B=CLEAN))
    with pytest.raises(InputError, match="hidden sheets are read only by --sheet: 'old'"):
        read_with(save_workbook(path, Notes=pd.DataFrame(), old=CLEAN))
    with pytest.raises(InputError, match="row 5: `label` is blank"):
        read_with(save_workbook(path, A=CLEAN.assign(label=[1, "#N/A", 0, 1, 0, 0])))


def test_a_cell_at_the_far_corner_is_refused_before_the_sheet_is_loaded(read, tmp_path):
    book = openpyxl.load_workbook(path := save_workbook(tmp_path / "t.xlsx", A=CLEAN))
    book["A"]["XFD1048576"].number_format = "0.0"
    book["A"]["AB3"] = "remark"
    book.save(path)
    assert read_with(path).images.to_dict("list") == EXPECTED
    book["A"]["XFD1048576"] = "x"
    book.save(path)
    with pytest.raises(InputError, match="reaches to cell XFD1048576"):
        read_with(path)


def test_a_workbook_that_unpacks_past_the_limit_is_refused(read, tmp_path, monkeypatch):
    monkeypatch.setattr(workbook, "MAX_UNPACKED_BYTES", 10**6)
    with zipfile.ZipFile(path := save_workbook(tmp_path / "t.xlsx", A=CLEAN), "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet2.xml", " " * 10**6)
    with pytest.raises(InputError, match="unpack to more than 1 MB"):
        read_with(path)


def test_only_the_used_columns_of_a_parquet_file_count_against_the_limit(read, tmp_path, monkeypatch):
    monkeypatch.setattr(grid, "MAX_BYTES", 10**6)
    columns = CLEAN.to_dict("list")
    pq.write_table(pa.table(columns | {"pixels": [bytes([n]) * 10**6 for n in range(6)]}), tmp_path / "t.parquet")
    assert read_with(tmp_path / "t.parquet").images.to_dict("list") == EXPECTED
    # One copy of this value is stored.
    pq.write_table(pa.table(columns | {"group": ["x" * 200_000] * 6}), tmp_path / "t.parquet")
    with pytest.raises(InputError, match="larger than a table may be"):
        read_with(tmp_path / "t.parquet")


def test_a_parquet_index_of_consecutive_ids_is_a_column(read, tmp_path):
    CLEAN.drop(columns="patient").rename_axis("patient").to_parquet(tmp_path / "t.parquet")
    assert read_with(tmp_path / "t.parquet").images["patient"].tolist() == list("012345")


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet"])
def test_a_damaged_file_is_refused(tmp_path, name):
    (tmp_path / name).write_text("image,patient,label")
    with pytest.raises(InputError, match="Cannot read"):
        read_with(tmp_path / name)
