"""Tables and folders as people keep them."""

import shutil
import unicodedata

import pandas as pd
import pytest

from cvrunner.cohort import listing
from cvrunner.cohort.listing import Reading
from cvrunner.cohort.reader import read_cohort
from cvrunner.core.errors import InputError

CLEAN = pd.DataFrame(
    {
        "image": [f"scans/é{n}.png" for n in range(6)],
        "patient": ["007", "007", "1e3", "7", "NA", "NA"],
        "label": [1, 1, 0, 1, 0, 0],
        "magnification": ["100X", "40X", "40X", "40X", "100X", "40X"],
    }
)
EXPECTED = CLEAN.assign(group=CLEAN["patient"]).to_dict("list")
TEXT = CLEAN.to_csv(index=False)


@pytest.fixture
def read(tmp_path):
    (tmp_path / "scans").mkdir()
    for name in CLEAN["image"]:
        (tmp_path / name).touch()

    def read(table, **reading):
        content = table.to_csv(index=False) if isinstance(table, pd.DataFrame) else table
        (tmp_path / "table.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_cohort(tmp_path / "table.csv", Reading(**reading))

    return read


def labelled(*words):
    return CLEAN.assign(label=[words[label] for label in CLEAN["label"]])


@pytest.mark.parametrize(
    "table",
    [
        TEXT,
        TEXT.encode("utf-8-sig"),
        TEXT.replace(",", "\t").encode("utf-16"),
        TEXT.replace(",", ";").encode("cp1252"),
        "Cohort 2026\n\n" + TEXT.replace("\n", "\r\n,,,\r\n").replace(",", " , "),
        TEXT.replace("/", "\\").replace("scans", ".\\Scans").replace("png", "PNG"),
        unicodedata.normalize("NFD", TEXT),
        CLEAN[::-1].rename(columns=str.title),
        CLEAN.assign(magnification=["1.00E+02", "40", "40x", "X40", "100.0", "40 ×"], group=""),
        labelled("0.0", "1.0"),
        labelled("FALSE", "True"),
        labelled("Benign", " MALIGNANT"),
        CLEAN.assign(label=["1", "true", "no", "yes", "0", "false"]),
    ],
)
def test_a_table_as_people_save_it_reads_like_a_clean_one(read, table):
    assert read(table).images.to_dict("list") == EXPECTED


def test_excel_parquet_and_dataframes_keep_ids_as_text(read, tmp_path):
    CLEAN.to_excel(tmp_path / "table.xlsx", index=False, startrow=2)
    CLEAN.astype({"label": bool}).set_index("patient").to_parquet(tmp_path / "table.parquet")
    for source in (tmp_path / "table.xlsx", tmp_path / "table.parquet", CLEAN.astype({"label": float})):
        assert read_cohort(source, Reading(image_root=tmp_path)).images.to_dict("list") == EXPECTED


def test_columns_can_have_other_names(read):
    table = CLEAN.rename(columns={"patient": "Case  ID", "label": "Dx"})
    assert read(table, columns={"patient": "case id", "label": "dx"}).images.to_dict("list") == EXPECTED
    with pytest.raises(InputError, match=r"lacks patient, label; found: image, case id, dx.*--patient-column"):
        read(table)


def test_the_positive_class_is_asked_for_unless_it_is_evident(read):
    with pytest.raises(InputError, match=r"'normal' \(row 4\), 'tumour' \(row 2\). Say which"):
        read(labelled("normal", "Tumour"))
    with pytest.raises(InputError, match="Did you mean 'tumour'"):
        read(labelled("normal", "tumour"), positive=["tumor"])
    cohort = read(labelled("normal", "Tumour"), positive=["TUMOUR"])
    assert (cohort.outcome.classes, cohort.images.to_dict("list")) == (("normal", "tumour"), EXPECTED)
    assert read(CLEAN, positive=["0"]).images["label"].tolist() == [0, 0, 1, 0, 1, 1]


@pytest.mark.parametrize("positive", [["ductal", "Lobular"], ["ductal, lobular"]])
def test_several_classes_can_count_as_positive(read, positive):
    cohort = read(CLEAN.assign(label=["ductal", "lobular", "cyst", "ductal", "normal", "normal"]), positive=positive)
    assert (cohort.outcome.classes, cohort.images.to_dict("list")) == (
        ("cyst or normal", "ductal or lobular"),
        EXPECTED,
    )


def test_any_column_can_give_sites_of_either_label_and_leaves_the_groups_alone(read):
    table = CLEAN.assign(Site=list("aaabbb"))
    assert read(table, group_by="site").images.to_dict("list") == EXPECTED | {"site": list("aaabbb")}
    with pytest.raises(InputError, match=r"patient 007 has more than one `site`: 'a' \(row 2\), 'b' \(row 3\)"):
        read(table.assign(Site=list("abbbbb")), group_by="site")


def test_one_message_lists_every_problem_with_its_row(read):
    table = CLEAN.assign(label=["1", "0", "", "N/A", "0", "0"], group=list("aabcde"))
    table.loc[3, "image"], table.loc[5, "image"] = "scans/gone.png", "scans/../scans/é0.png"
    with pytest.raises(InputError) as error:
        read(table)
    assert str(error.value).splitlines()[1:] == [
        "  - row 4: `label` is blank",
        "  - row 5: `label` is blank",
        "  - row 5: there is no file scans/gone.png",
        "  - rows 2, 7: scans/é0.png is listed more than once",
        "  - patient NA has more than one `group`: 'd' (row 6), 'e' (row 7)",
        "  - patient 007 has more than one `label`: '0' (row 3), '1' (row 2)",
    ]


@pytest.mark.parametrize("column", ["label", "magnification"])
@pytest.mark.parametrize("cell", ["NaN", "n/a", "#REF!"])
def test_a_missing_value_is_no_category(read, column, cell):
    with pytest.raises(InputError, match=f"row 7: `{column}` is blank"):
        read(CLEAN.assign(**{column: [*CLEAN[column][:5], cell]}), positive=["1"])


def test_paths_that_start_elsewhere_point_to_the_flag(read, tmp_path):
    table = CLEAN.assign(image=CLEAN["image"].str.removeprefix("scans/"))
    with pytest.raises(InputError, match=r"none of the 6 files .* --image-root"):
        read(table)
    assert len(read(table, image_root=tmp_path / "scans").images) == 6


def test_a_table_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(listing, "MAX_IMAGES", 5)
    with pytest.raises(InputError, match="more than 5 images"):
        read(CLEAN)


@pytest.mark.parametrize("levels", [["patient"], ["patient", "magnification"]])
def test_folders_give_label_patient_and_magnification(tmp_path, levels):
    for n, row in labelled("Benign", "malignant").iterrows():
        folder = tmp_path.joinpath(row["label"], *(row[level].replace("X", "x") for level in levels))
        folder.mkdir(parents=True, exist_ok=True)
        for name in (f"{n}.JPG", f"._{n}.JPG", "Thumbs.db"):
            (folder / name).touch()
    (tmp_path / "slide.svs").touch()
    cohort = read_cohort(tmp_path, Reading())
    assert all(cohort.images[name].tolist() == EXPECTED[name] for name in ("label", *levels))
    assert cohort.notes == ["Left out 1 file of other types: slide.svs."]

    shutil.copytree(tmp_path / "Benign/NA", tmp_path / "malignant/NA")
    with pytest.raises(InputError, match="patient NA has more than one `label`"):
        read_cohort(tmp_path, Reading())
    (tmp_path / "Benign/stray.png").touch()
    with pytest.raises(InputError, match=r"1 image under 1 level of folders: Benign/stray\.png"):
        read_cohort(tmp_path, Reading())
