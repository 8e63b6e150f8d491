"""Finds the concerns about what was fitted: the backbones, the members, the trials and the learned methods."""

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cvrunner.core.phrases import truncated_list
from cvrunner.report.concerns.concern import Concern

if TYPE_CHECKING:
    from cvrunner.report.results import Results

# Nine in ten of a collapsed network's probabilities lie this near to 0.5.
COLLAPSED_WITHIN = 0.1
# On a small validation set, up to this share of a good arm's members score no better than a constant by chance.
UNLUCKY_SHARE = 0.1


def loading_warnings(results: "Results") -> Iterator[Concern]:
    for backbone in filter(None, map(results.record.backbones.get, results.record.trained_arms)):
        yield from map(Concern, backbone.warnings)


def underfitted_members(results: "Results") -> Iterator[Concern]:
    by_advice = defaultdict(list)
    for name, members in by_arm(results.run_results.members):
        if (count := members["no_better_than_constant"].sum()) > UNLUCKY_SHARE * len(members):
            advice = text.advice if (text := results.record.arms[name].text) else ""
            by_advice[advice].append(f"{count} of {len(members)} for {results.names.of(name)}")
    for advice, counts in by_advice.items():
        yield Concern(
            f"Some fitted models did no better than a constant prediction on their validation {results.row_noun}s: "
            f"{truncated_list(counts, 6, '; ')}. `members.csv` lists them.",
            advice,
        )


def failed_trials(results: "Results") -> Iterator[Concern]:
    trials = results.stored.trials
    if not trials.empty and len(failed := trials[trials["state"] == "failed"]):
        names = (f"{t.backbone} repeat {t.repeat} fold {t.fold} trial {t.trial}" for t in failed.itertuples())
        yield Concern(
            f"{len(failed):,} of {len(trials):,} trials failed ({truncated_list(names, 3)}). "
            f"The first: {failed['error'].iloc[0].rstrip('.')}.",
            "Narrow the search's ranges.",
        )


def collapsed_attention(results: "Results") -> Iterator[Concern]:
    """The study's recipe is about attention. Elsewhere the method runs unasked, and matters only if it is chosen."""
    models = results.main_models if results.record.config.defaults == "general" else results.models
    if not any(method == "attention" for _, method in models):
        return
    attention = results.target.values(results.held_out.query("method == 'attention'"), "probability")
    if len(attention) and np.quantile(np.abs(attention - 0.5), 0.9) < COLLAPSED_WITHIN:
        yield Concern(
            f"The method `attention` gives nearly every {results.noun} about 0.5 ({attention.min():.2f} to "
            f"{attention.max():.2f}): its stopping rule tends to keep an almost untrained network.",
            "Judge attention by the method `attention_anchored` instead.",
        )


def by_arm(table: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    return list(table.groupby("backbone", sort=False)) if len(table) else []
