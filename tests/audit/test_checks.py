import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from cvrunner.audit.checks import audit_cohort
from cvrunner.audit.duplicates import ImageSummary, duplicate_pairs
from cvrunner.cohort.cohort import Cohort
from cvrunner.cohort.options import ReadOptions
from cvrunner.cohort.reader import read_cohort
from cvrunner.sources.decoding import decode_all
from cvrunner.sources.scaling import IntensityScale
from cvrunner.targets.binary import Binary

LABELS = np.arange(40) % 2


def noise(seed, size=(64, 48)):
    return Image.fromarray(np.random.default_rng(seed).integers(256, size=(*size[::-1], 3), dtype=np.uint8))


def audited(pictures=None, join=True, **columns):
    """40 patients of one image each. Returns the audit, and the text of each check that found something."""
    names = [f"p{n:02}" for n in range(40)]
    images = {"image": names, "patient": names, "group": names, "label": LABELS, "magnification": "40X"} | columns
    summaries = [ImageSummary.of((pictures or {}).get(n) or noise(n)) for n in range(40)]
    audit = audit_cohort(Cohort(Path(), pd.DataFrame(images), Binary()), summaries, join)
    return audit, {finding.check: finding.text for finding in audit.findings if finding.found}


def test_a_clean_cohort_raises_nothing():
    sizes = {n: noise(n, (70, 48)) for n in range(20)}
    assert audited(sizes, magnification=np.repeat(["40X", "100X"] * 2, 10))[1] == {}


@pytest.mark.parametrize(("join", "groups"), [(True, ["p00+p01+p02"] * 3), (False, ["p00", "p01", "p02"])])
def test_identical_images_join_their_groups_unless_told_not_to(join, groups):
    audit, found = audited({1: noise(0), 2: noise(0)}, join)
    assert audit.cohort.images["group"][:4].tolist() == [*groups, "p03"]
    assert list(found) == ["Identical images"]
    assert ("were joined" in found["Identical images"]) == join


def test_files_and_pairs_are_each_counted_under_their_own_name():
    copies = {n: noise(0).resize((64 + n, 48)) for n in range(4)}
    assert "have 4 nearly identical images, in 6 pairs: p00 and p01 (1 pair); " in audited(copies)[1]["Near-duplicates"]
    patients = ["a", "a", "b", *map(str, range(37))]
    found = audited({1: noise(0), 2: noise(0)}, patient=patients, group=patients, label=[0, 0, *LABELS[2:]])[1]
    assert "have 3 pixel-identical images, in 2 pairs: a and b (2 pairs)." in found["Identical images"]


def test_empty_glass_joins_nobody():
    audit, found = audited(dict.fromkeys(range(9), Image.new("RGB", (64, 48), "white")))
    assert (list(found), audit.cohort.images["group"].nunique()) == (["Blank images"], 40)


@pytest.mark.parametrize(
    "pair", [("AB1", "ab 1"), ("7", "7.0"), ("007", "7"), ("7", "7,0"), ("p1", "p1\u200b"), ("P1", "\uff301")]
)
def test_ids_that_may_be_one_are_named_and_kept_apart(pair):
    audit, found = audited(patient=[*pair, "70", "0.7", *(f"q{n}" for n in range(36))])
    assert f"kept apart: {pair[0]!r} and {pair[1]!r}. If" in found["Ids"]
    assert audit.cohort.images["patient"].nunique() == 40


def test_ids_that_a_spreadsheet_rounded_are_named():
    assert (
        "rounded these ids, which can merge patients: 1.23457E+11."
        in audited(patient=["1.23457E+11", *map(str, range(39))])[1]["Ids"]
    )


def test_a_size_or_a_magnification_that_gives_the_label_away_is_found():
    assert list(audited({n: noise(n, (66, 48)) for n in range(0, 36, 2)})[1]) == ["Image size"]
    assert list(audited(magnification=np.where(LABELS, "40X", "100X"))[1]) == ["Magnification mix"]


def test_planted_copies_are_found_among_thousands_that_look_alike():
    random = np.random.default_rng(0)
    signatures = random.normal(size=(4000, 256)) + 2 * random.normal(size=256)
    signatures[-50:] = signatures[:50] + random.normal(0, 0.2, (50, 256))
    summaries = [ImageSummary(str(n), (1, 1), own / np.linalg.norm(own)) for n, own in enumerate(signatures)]
    pairs = duplicate_pairs(pd.DataFrame(dict.fromkeys(("image", "patient", "pixel_hash"), range(4000))), summaries)
    assert pairs[["image", "other_image"]].to_numpy().tolist() == [[n, 3950 + n] for n in range(50)]


@pytest.mark.slow
def test_real_fundi_are_much_alike_but_only_planted_copies_are_duplicates(real_data):
    table = pd.read_csv(real_data / "odir/images.csv")
    pictures = [Image.open(real_data / "odir" / name).convert("RGB") for name in table["image"]]
    pictures += [picture.resize((100, 100)) for picture in pictures[:20]]
    ids = dict.fromkeys(("image", "patient", "pixel_hash"), range(len(pictures)))
    pairs = duplicate_pairs(pd.DataFrame(ids), list(map(ImageSummary.of, pictures)))
    assert pairs[["image", "other_image"]].to_numpy().tolist() == [[n, len(table) + n] for n in range(20)]


def test_real_tissue_has_no_false_duplicate_and_hides_no_planted_one(real_data, tmp_path):
    data = shutil.copytree(real_data / "breakhis-sample", tmp_path / "data")
    first, second, third = (shutil.move(path, tmp_path) for path in sorted(data.rglob("*.png"))[:300:100])
    for name in ("DC-14-13412-40-001", "LC-14-13412-40-003"):
        shutil.copy(first, data / f"SOB_M_{name}.png")
    shutil.copy(second, data / "SOB_B_F-99-1-40-001.png")
    Image.open(second).resize((233, 153)).save(data / "SOB_B_F-99-2-40-001.png")
    shutil.copy(third, data / "SOB_B_F-99-3-40-001.png")
    Image.open(third).save(buffer := io.BytesIO(), "JPEG", quality=30)
    (data / "SOB_B_F-99-4-40-001.jpg").write_bytes(buffer.getvalue())

    cohort = read_cohort(data, ReadOptions(group_by="patient"))
    audit = audit_cohort(cohort, list(decode_all(cohort.paths, IntensityScale(8), ImageSummary.of)), True)
    assert audit.duplicates[["kind", "patient", "other_patient"]].to_numpy().tolist() == [
        ["identical", "DC-14-13412", "LC-14-13412"],
        ["near", "F-99-1", "F-99-2"],
        ["near", "F-99-3", "F-99-4"],
    ]
    assert "DC-14-13412+LC-14-13412" in set(audit.cohort.images["group"])
