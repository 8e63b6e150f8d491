"""The checks of a cohort's feature bags."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from cvrunner.audit.checks import Audit, across_groups, id_finding, shared_finding
from cvrunner.audit.shortcuts import of_images, table_findings
from cvrunner.cohort.cohort import Cohort, bag_hash_column, bag_size_column
from cvrunner.sources.bags.bag_manifest import BagManifest


def audit_bags(cohort: Cohort, surveys: Mapping[str, BagManifest], join: bool, of_pixels: Audit | None = None) -> Audit:
    """`surveys` has each arm's. Without pixels, the first arm's hashes stand in `pixel_hash`."""
    cohort = of_pixels.cohort if of_pixels else cohort.having(pixel_hash=next(iter(surveys.values())).hashes)
    for arm, survey in surveys.items():
        cohort = cohort.having(**{bag_hash_column(arm): survey.hashes, bag_size_column(arm): survey.sizes})
    pairs = pd.concat([_shared_bags(cohort.images, survey) for survey in surveys.values()]).drop_duplicates()
    identical, blank = (pairs[pairs["kind"] == kind] for kind in ("identical", "blank"))
    outcome = "They share a group already."
    if across_groups(identical, cohort):
        outcome = "Their groups were joined." if join else "Their groups were not joined, so splits may leak."
        cohort = cohort.joining(identical["patient"], identical["other_patient"]) if join else cohort
    sizes = pd.DataFrame({arm: np.log(survey.sizes) for arm, survey in surveys.items()})
    findings = [
        shared_finding("Identical bags", identical, "identical bag", outcome),
        shared_finding("Blank bags", blank, "blank bag", "Each holds one value throughout, and joins no groups."),
        of_images("Bag size", sizes, cohort),
    ]
    if not of_pixels:
        return Audit(cohort, [*findings, id_finding(cohort), *table_findings(cohort)], pairs.reset_index(drop=True))
    return Audit(cohort, [*of_pixels.findings, *findings], pd.concat([of_pixels.duplicates, pairs], ignore_index=True))


def _shared_bags(images: pd.DataFrame, survey: BagManifest) -> pd.DataFrame:
    """As `shared_images` gives them: each copy, beside the first bag of its content."""
    kinds = ["blank" if bag.is_blank else "identical" for bag in survey.bags]
    bags = images[["image", "patient"]].assign(kind=kinds)
    first = bags.groupby(np.array(survey.hashes)).transform("first")
    pairs = first[["kind", "image", "patient"]].assign(other_image=bags["image"], other_patient=bags["patient"])
    return pairs[pairs["patient"] != pairs["other_patient"]].assign(similarity=1.0)
