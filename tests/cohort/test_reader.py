"""Tables and folders as people keep them."""

import shutil
import unicodedata

import pytest
from PIL import Image

from cvrunner.cohort import checking
from cvrunner.core.errors import InputError
from tests.cohort.tables import CLEAN, EXPECTED, TEXT, labelled, read_with, touch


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
        assert read_with(source, image_root=tmp_path).images.to_dict("list") == EXPECTED


def test_columns_can_have_other_names(read):
    table = CLEAN.rename(columns={"patient": "Case  ID", "label": "Dx"})
    assert read(table, patient_column="case id", label_column="dx").images.to_dict("list") == EXPECTED
    with pytest.raises(
        InputError,
        match=r"lacks patient, label; found: image, case id, dx.*\nTry: --patient-column 'Case  ID' --label-column Dx$",
    ):
        read(table)


def test_the_positive_class_is_asked_for_unless_it_is_evident(read):
    with pytest.raises(InputError, match=r"'normal' \(row 4\), 'tumour' \(row 2\). Say which"):
        read(labelled("normal", "Tumour"))
    with pytest.raises(InputError, match="Did you mean 'tumour'"):
        read(labelled("normal", "tumour"), positive=["tumor"])
    cohort = read(labelled("normal", "Tumour"), positive=["TUMOUR"])
    assert (cohort.target.classes, cohort.images.to_dict("list")) == (("normal", "tumour"), EXPECTED)
    assert read(CLEAN, positive=["0"]).images["label"].tolist() == [0, 0, 1, 0, 1, 1]


@pytest.mark.parametrize("positive", [["ductal", "Lobular"], ["ductal, lobular"]])
def test_several_classes_can_count_as_positive(read, positive):
    cohort = read(CLEAN.assign(label=["ductal", "lobular", "cyst", "ductal", "normal", "normal"]), positive=positive)
    assert (cohort.target.classes, cohort.images.to_dict("list")) == (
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
    assert str(error.value).splitlines()[1:7] == [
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
    monkeypatch.setattr(checking, "MAX_IMAGES", 5)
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
    cohort = read_with(tmp_path)
    assert all(cohort.images[name].tolist() == EXPECTED[name] for name in ("label", *levels))
    assert cohort.notes == ["Left out 1 file of other types: slide.svs."]

    shutil.copytree(tmp_path / "Benign/NA", tmp_path / "malignant/NA")
    with pytest.raises(InputError, match="patient NA has more than one `label`"):
        read_with(tmp_path)
    (tmp_path / "Benign/stray.png").touch()
    with pytest.raises(InputError, match=r"1 image under 1 level of folders: Benign/stray\.png"):
        read_with(tmp_path)


@pytest.mark.parametrize("spell", [lambda path: path.removesuffix(".png"), lambda path: path.upper()[:-4]])
def test_an_image_may_be_named_without_its_extension(read, tmp_path, spell):
    table = CLEAN.assign(image=CLEAN["image"].map(spell))
    (tmp_path / "scans/é0.json").touch()
    assert read(table).images.to_dict("list") == EXPECTED
    (tmp_path / "scans/é0.jpg").touch()
    with pytest.raises(InputError, match=r"row 2: .* could be any of scans/é0.jpg, scans/é0.png"):
        read(table)


def test_a_picture_stands_in_for_another_kind_of_file_but_not_for_another_picture(read):
    cohort = read(TEXT.replace(".png", ".dcm"))
    assert cohort.images.to_dict("list") == EXPECTED
    assert cohort.notes[0].startswith("For 6 files, a picture of that name was used: scans/é0.dcm")
    with pytest.raises(InputError, match="none of the 6 files"):
        read(TEXT.replace(".png", ".jpg"))


def test_in_folders_a_file_without_an_extension_is_known_by_its_content(tmp_path):
    touch(tmp_path, ["0/a/1.png", "1/b/README"])
    Image.new("L", (2, 2)).save(tmp_path / "1/b/1.2.840.1", "TIFF")
    assert read_with(tmp_path).images["image"].tolist() == ["0/a/1.png", "1/b/1.2.840.1"]


@pytest.mark.parametrize("pattern", [r"case-(\w+)/", r"(?<=case-)\w+", r"(case)-(?P<patient>\w+)"])
def test_a_pattern_takes_the_patient_from_the_path(read, tmp_path, pattern):
    paths = [f"{row['label']}/case-{row['patient']}/deeper/{n}.png" for n, row in CLEAN.iterrows()]
    touch(tmp_path / "data", paths)
    table = CLEAN.assign(image=[path.replace("/", "\\") for path in paths]).drop(columns="patient")
    for cohort in (
        read(table, patient_pattern=pattern, image_root=tmp_path / "data"),
        read_with(tmp_path / "data", patient_pattern=pattern),
    ):
        assert all(cohort.images[name].tolist() == EXPECTED[name] for name in ("patient", "label"))
    with pytest.raises(InputError, match=r"finds no id in 6 paths: scans/é0\.png"):
        read(CLEAN, patient_pattern=pattern)


def test_a_unit_carries_the_label_and_needs_to_be_unique_only_within_its_patient(read):
    table = CLEAN.assign(label=[1, 0, 0, 1, 0, 0], Side=list("LRLLRR"), visit=[1, 1, 1, 1, 1, 2])
    with pytest.raises(InputError, match=r"(?s)patient 007 has more than one `label`.*--unit"):
        read(table)
    units = read(table, unit="side").units[["patient", "unit", "label"]].to_numpy().tolist()
    assert units == [["007", "L", 1], ["007", "R", 0], ["1e3", "L", 0], ["7", "L", 1], ["NA", "R", 0]]
    assert read(table, unit=["side", "visit"]).units["unit"].tolist()[-2:] == ["R / 1", "R / 2"]
    assert read(table, unit="image").units["unit"].tolist() == EXPECTED["image"]
    with pytest.raises(InputError, match="unit 007 1 has more than one `label`"):
        read(table, unit="visit")
    with pytest.raises(InputError, match="Did you mean 'Side'"):
        read(table, unit="sides")
    with pytest.raises(InputError, match="--unit cannot be the label"):
        read(table, unit="label")


def test_one_image_may_show_two_units_of_its_patient_but_not_two_patients(read):
    table = CLEAN.assign(lesion=list("abcdef"))
    assert len(read(table.replace("scans/é1.png", "scans/é0.png"), unit="lesion").images) == 6
    with pytest.raises(InputError, match=r"rows 2, 4: scans/é0.png is listed more than once"):
        read(table.replace("scans/é2.png", "scans/é0.png"), unit="lesion")


def test_a_column_called_group_may_be_the_label(read):
    table = labelled("control", "case").rename(columns={"label": "Group"})
    with pytest.raises(InputError, match="Try: --label-column Group"):
        read(table)
    assert read(table, label_column="group", positive="case").images.to_dict("list") == EXPECTED
