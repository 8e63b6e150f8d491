"""What should worry the reader of a run's results."""

import pandas as pd

from cvrunner.aggregation.calibration import TEMPERATURE_BOUNDS
from cvrunner.core.phrases import some
from cvrunner.runs.stored import StoredRun

# Nine in ten of a collapsed network's probabilities lie this near to 0.5.
COLLAPSED_WITHIN = 0.1


def run_warnings(stored: StoredRun, members: pd.DataFrame) -> list[str]:
    """`members` has each member's scores on its validation images."""
    record = stored.record
    warnings = [*record.notes, *(finding.text for finding in record.audit if finding.found)]
    if record.has_sites_as_groups:
        warnings.append(
            f"An earlier cvrunner stored `{record.config.group_by}` in place of this run's groups, so the statistics "
            "count its values as their sample. Repeat the run's command to correct that; it trains nothing again."
        )
    if record.primary_comparisons and not record.declared_before_training:
        warnings.append(
            "The primary comparisons were declared after this folder held results: read them as exploratory."
        )
    if not (trials := stored.trials).empty and len(failed := trials[trials["state"] == "failed"]):
        names = (f"{t.backbone} repeat {t.repeat} fold {t.fold} trial {t.trial}" for t in failed.itertuples())
        warnings.append(
            f"{len(failed):,} of {len(trials):,} trials failed ({some(names, 3)}). The first: {failed['error'].iloc[0]}"
        )
    attention = stored.patients("test").query("method == 'attention'")["probability"]
    if len(attention) and (attention - 0.5).abs().quantile(0.9) < COLLAPSED_WITHIN:
        warnings.append(
            f"attention gives nearly every patient about 0.5 ({attention.min():.2f} to {attention.max():.2f}): the "
            "study's stopping rule tends to keep an almost untrained network. Its scores then say little about "
            "attention as such; see attention_anchored."
        )
    for backbone, own in members.groupby("backbone", sort=False):
        if len(flat := own[own["no_better_than_constant"]]):
            advice = "Try more --epochs, --frozen, or another --learning-rate (1e-3 suits a small cohort)."
            if record.arms[backbone].frozen:
                advice = "Try another backbone, a larger probe_c, or check the labels."
            which = some((f"repeat {row.repeat} member {row.fold}.{row.member}" for row in flat.itertuples()), 3)
            warnings.append(
                f"{backbone}: {len(flat)} of {len(own)} members did no better than a constant prediction on their "
                f"validation images ({which}). {advice}"
            )
    causes = "separate the classes perfectly, or are tiny", "carry almost no signal, or are huge"
    for backbone, temperatures in stored.temperatures.groupby("backbone", sort=False)["temperature"]:
        for bound, cause in zip(TEMPERATURE_BOUNDS, causes, strict=True):
            if count := int((temperatures == bound).sum()):
                warnings.append(
                    f"{backbone}: the temperature stopped at its bound of {bound:g} in {count} of {len(temperatures)} "
                    f"folds; the logits that it was fitted on {cause}."
                )
    return warnings
