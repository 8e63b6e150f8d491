import pytest

from cvrunner.cohort.cohort import Exclusion
from cvrunner.cohort.nouns import Nouns
from cvrunner.core.errors import InputError
from tests.cohort.tables import CLEAN, EXPECTED, labelled

MISSING = [
    *("[Not Available]", "[Not Evaluated]", "[Not Applicable]", "[Unknown]", "[Discrepancy]", "not reported", "'--"),
    *("<NA>", "missing", ".", ".a", "None", "NULL", r"\N", "NaT", "N.A.", "#NULL!", "NA_character_", "-", "—"),
]


def with_labels(*cells):
    return CLEAN.assign(label=list(cells))


@pytest.mark.parametrize("cell", MISSING)
def test_a_word_for_a_missing_value_is_no_class_group_or_site(read, cell):
    table = with_labels("tumour", "tumour", cell, "tumour", "normal", "normal")
    with pytest.raises(InputError, match="row 4: `label` is blank"):
        read(table, positive="tumour")
    cohort = read(table, positive="tumour", blank_labels="exclude")
    assert (cohort.target.classes, cohort.left_out) == (("normal", "tumour"), [Exclusion("the label is blank", 1, 1)])
    for column in ("group", "site"):
        with pytest.raises(InputError, match=f"row 4: `{column}` is blank"):
            read(CLEAN.assign(**{column: ["a", "a", cell, "b", "c", "c"]}), group_by=column)
    assert cell.strip("'") in set(read(CLEAN.replace({"patient": {"7": cell}})).images["patient"])


def test_a_word_that_is_named_as_a_class_is_not_missing(read):
    assert read(labelled("unknown", "known"), negative="Unknown").images.to_dict("list") == EXPECTED
    assert read(labelled("None", "severe"), positive="severe").target.classes == ("none", "severe")
    three = with_labels("severe", "severe", "none", "severe", "mild", "mild")
    with pytest.raises(InputError, match="unless a flag names them as a class: 'none'"):
        read(three, positive="severe")
    assert read(three, negative=["none", "mild"]).images.to_dict("list") == EXPECTED


@pytest.mark.parametrize("minus", ["-", "−", "'-"])
def test_plus_and_minus_are_classes(read, minus):
    assert read(labelled(minus, "+")).images.to_dict("list") == EXPECTED


def test_with_a_negative_class_a_third_label_is_an_error_until_it_is_excluded(read):
    table = with_labels("1.0", "-1.0", "-1.0", "1.0", "0.0", "0.0")
    with pytest.raises(InputError, match=r"neither --positive nor --negative: '-1' \(row 3\)"):
        read(table, positive=1, negative=0)
    cohort = read(table, positive=1, negative=0, exclude="-1.0")
    assert cohort.images[["patient", "label"]].to_numpy().tolist() == [["007", 1], ["7", 1], ["NA", 0], ["NA", 0]]
    note = cohort.describe(Nouns())[1]
    assert note == "Note: Left out 2 images, because the label is '-1'. That is all of 1 patient: 1e3."


def test_a_row_that_is_left_out_needs_no_file(read):
    table = with_labels(1, 1, "unsure", 1, 0, 0).replace("scans/é2.png", "gone.png")
    assert len(read(table, exclude="unsure").images) == 5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"positive": "tumour", "exclude": "cist"}, "--exclude: there is no label 'cist'. Did you mean 'cyst'"),
        ({"positive": "tumour", "negative": "norml"}, "--negative: there is no label 'norml'"),
        ({"positive": "tumour", "negative": "tumour"}, "cannot be both"),
        ({"positive": "tumour", "exclude": "tumour"}, "also named as a class"),
        ({"negative": "normal"}, "neither --positive nor --negative: 'cyst'"),
        ({"exclude": "tumour,cyst,normal"}, "Nothing is left"),
    ],
)
def test_wrongly_named_labels_are_refused(read, settings, message):
    with pytest.raises(InputError, match=message):
        read(with_labels("tumour", "tumour", "cyst", "tumour", "normal", "normal"), **settings)


@pytest.mark.parametrize("separator", ["|", ";", ",", "/"])
def test_several_labels_in_a_cell_need_their_separator(read, separator):
    cells = ["Effusion", "Mass|Effusion", "No Finding", "effusion | Hernia", "Mass", "Mass|No effusion"]
    table = with_labels(*(cell.replace("|", separator) for cell in cells))
    with pytest.raises(InputError, match=rf'\(row 3\) holds .*`label_separator: "\{separator}"`'):
        read(table, positive="Effusion")
    cohort = read(table, positive="Effusion", label_separator=separator)
    assert (cohort.images.to_dict("list"), cohort.target.classes) == (EXPECTED, ("no effusion", "effusion"))
    assert len(read(table, positive="Effusion", label_separator=separator, exclude="hernia").images) == 5
    with pytest.raises(InputError, match="no label 'efusion'"):
        read(table, positive=["mass", "efusion"], label_separator=separator)


def test_a_list_as_python_prints_it_and_a_class_with_a_slash(read):
    assert read(labelled("['a']", "['a', 'b']"), positive="b", label_separator=",").images.to_dict("list") == EXPECTED
    mixed = labelled("ductal/lobular", "ductal")
    assert read(mixed, positive="ductal", negative="ductal/lobular").images.to_dict("list") == EXPECTED


@pytest.mark.parametrize("cell", ["high grade.", "High_Grade", "high grade\u200b", "**high grade**"])
def test_a_positive_label_with_a_stray_mark_is_not_taken_for_negative(read, cell):
    table = with_labels("high grade", "high grade", "low", cell, "low", "low")
    with pytest.raises(InputError, match="is nearly 'high grade'"):
        read(table, positive="high grade")
    assert read(table, positive=["high grade", cell]).images.to_dict("list") == EXPECTED
