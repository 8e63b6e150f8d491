"""What a report was made from, and with what."""

from typing import Any

from cvrunner.config.config import shown_settings
from cvrunner.core.phrases import counted
from cvrunner.core.versions import VERSION
from cvrunner.report.arm_text import weights_digest
from cvrunner.report.results import Results


def provenance(results: Results) -> dict[str, str]:
    if not results.run:
        return {"Report": f"cvrunner {VERSION}", "Bootstrap seed": str(results.seed), **results.sources}
    stored = results.run.stored
    record = stored.record
    devices = sorted({f"{fit['device']} with {counted(fit['threads'], 'thread')}" for fit in stored.fits.values()})
    shared = shown_settings(record.config)
    facts = {
        "Last command": f"{record.design}, {record.started}",
        "Data fingerprint": record.data_fingerprint,
        "Starting weights": _listed({name: weights_digest(results, name) for name in record.trained_arms}),
        "Fits": f"{len(stored.fits):,} on {', '.join(devices)}" if devices else "",
        "Hardware": _listed(record.hardware),
        "Software": _listed(record.packages),
        "Settings": _listed(shared),
    }
    for arm in record.trained_arms:
        own = record.settings_of(arm).model_dump(mode="json")
        differing = {key: value for key, value in own.items() if value != shared.get(key, value)}
        facts[f"Settings of {arm}"] = _listed(differing)
    return {name: text for name, text in facts.items() if text}


def _listed(facts: dict[str, Any]) -> str:
    return "; ".join(f"{key}: {value}" for key, value in facts.items() if value not in (None, [], {}))
