"""Whether survival and continuous outcomes reach published figures on real cohorts, and chance once they are shuffled.

    python -m benchmarks.real_outcomes DATA FOLDER [--study NAME]

DATA holds rotterdam-gbsg/, tcga-kidney/, head-neck/ and hc18/, which docs/architecture.md describes.
FOLDER keeps the runs, so the command resumes. The exit status is 1 if an aim is missed.
"""

import argparse
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

import cvrunner
from benchmarks.real_cohorts import kidney_bags

SHUFFLES = 5
SURVIVAL = {"outcome": "survival", "event_column": "event", "horizon": 1825}
SHARED = {"executor": "inline", "quiet": True, "figures": False, "refits": False}


@dataclass(frozen=True)
class Study:
    table: pd.DataFrame
    settings: dict
    aims: dict[str, tuple[float, float]]  # the least and the greatest value of each metric
    external: Path | None = None  # the cohort that is scored, if it is another
    chance: dict[str, float] = field(default_factory=dict)  # the score to expect of shuffled outcomes

    def scores(self, out: Path, table: pd.DataFrame | None = None) -> pd.DataFrame:
        """Returns the rows of metrics.csv for the model that the report leads with."""
        run = cvrunner.cross_validate(self.table if table is None else table, out, **SHARED | self.settings)
        metrics = cvrunner.predict(run, self.external, quiet=True).metrics if self.external else run.metrics
        leading = "recalibrated" if "recalibrated" in set(metrics["method"]) else "mean"
        return metrics[metrics["method"] == leading].set_index("metric")

    def shuffled(self, seed: int) -> pd.DataFrame:
        """Returns the table after each patient has taken another's outcome."""
        outcome = [
            self.settings[key] for key in ("label_column", "time_column", "event_column") if key in self.settings
        ]
        own = self.table.groupby("patient")[outcome].first()
        others = own.sample(frac=1, random_state=seed).set_axis(own.index)
        return self.table.drop(columns=outcome).join(others, on="patient")


def studies(data: Path, folder: Path) -> dict[str, Callable[[], Study]]:
    def breast() -> Study:
        model = {"time_column": "years", "horizon": 5, "columns": ["size_*", "nodes*", "grade3"], "penalty": 0}
        published = {"c_index": 0.65, "uno_c": 0.64, "auroc": 0.68, "brier": 0.22}
        aims = {name: (value - 0.01, value + 0.01) for name, value in published.items()}
        table = pd.read_csv(data / "rotterdam-gbsg/rotterdam_5y.csv")
        return Study(table, SURVIVAL | model, aims, data / "rotterdam-gbsg/gbsg_5y.csv")

    def kidney(cancer: str, least: float, probe: bool) -> Study:
        table = pd.read_csv(data / "tcga-kidney/slides.csv").query("cancer == @cancer", local_dict={"cancer": cancer})
        settings = SURVIVAL | {"time_column": "os_days", "event_column": "os_event", "blank_labels": "exclude"}
        settings |= {"features": kidney_bags(data, folder), "image_column": "slide", "frozen": probe}
        return Study(table, settings, {"c_index": (least, 1)}, chance={"c_index": 0.5} if probe else {})

    def head_and_neck() -> Study:
        settings = SURVIVAL | {"time_column": "days", "columns": "original_*", "leave_one_out": "site"}
        table = pd.read_csv(data / "head-neck/head_neck.csv")
        return Study(table, settings, {"c_index": (0.61, 1)}, chance={"c_index": 0.5})

    def fetal_heads() -> Study:
        settings = {"outcome": "continuous", "label_column": "hc_mm", "image_root": data / "hc18", "frozen": True}
        settings |= {"backbones": "resnet18.a1_in1k", "cache": folder / "cache"}
        aims = {"mae": (0, 21), "r2": (0, 1), "coverage": (0.87, 0.93)}
        return Study(pd.read_csv(data / "hc18/images.csv"), settings, aims, chance={"r2": 0})

    return {
        "Rotterdam to GBSG": breast,
        "head and neck": head_and_neck,
        "KIRC, probe": lambda: kidney("KIRC", 0.65, probe=True),
        "KIRP, probe": lambda: kidney("KIRP", 0.70, probe=True),
        "HC18": fetal_heads,
        "KIRC, mil": lambda: kidney("KIRC", 0.642, probe=False),
        "KIRP, mil": lambda: kidney("KIRP", 0.670, probe=False),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--study", action="append")
    options = parser.parse_args()
    folder, failed = options.folder.absolute(), False
    print("| study | metric | estimate (95 % interval) | aim | missed |", "|---" * 5 + "|", sep="\n")
    for name, make in studies(options.data.absolute(), folder).items():
        if options.study and name not in options.study:
            continue
        study = make()
        scores = study.scores(folder / name)
        for metric, (least, most) in study.aims.items():
            estimate, low, high = scores.loc[metric, ["estimate", "low", "high"]]
            failed |= (missed := not least <= estimate <= most)
            cells = name, metric, f"{estimate:.3f} ({low:.3f} to {high:.3f})", f"{least:g} to {most:g}", "yes" * missed
            print(f"| {' | '.join(cells)} |", flush=True)
        for metric, chance in study.chance.items():
            rows = [
                study.scores(folder / f"{name} {seed}", study.shuffled(seed)).loc[metric] for seed in range(SHUFFLES)
            ]
            mean, skilled = np.mean([row["estimate"] for row in rows]), sum(row["low"] > chance for row in rows)
            failed |= (missed := bool(skilled > 1))
            found = f"{mean:.3f} on average; {skilled} of {SHUFFLES} intervals lie above chance"
            print(f"| {name}, shuffled | {metric} | {found} | {chance:g} | {'yes' * missed} |", flush=True)
    sys.exit(failed)


if __name__ == "__main__":
    main()
