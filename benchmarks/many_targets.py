"""How long a benchmark of many targets takes, beside separate commands and a plain scikit-learn loop.

    python -m benchmarks.many_targets DATA FOLDER [--targets 20] [--arms 4] [--separate 2] [--only NAME]

DATA holds tcga-pan/. Each target tells one cancer from the rest, by probes at 5 × 3. The first feature set is HIPT's,
and the others are wider random layers over it. Only so many `--separate` commands are run, and their time is scaled.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from joblib import Parallel, delayed
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

WIDTHS = (192, 384, 768, 1024)
COMMANDS = {"whole": {}, "fits alone": {"refits": False, "report": False}}


def write_inputs(data: Path, folder: Path) -> tuple[pd.DataFrame, dict[int, np.ndarray]]:
    slides = pd.read_csv(data / "tcga-pan/slides.csv", dtype=str)
    means, random = np.load(data / "tcga-pan/means.npz")["features_x8"] / np.float32(8), np.random.default_rng(0)
    means = StandardScaler().fit_transform(means)
    sets = {width: (means @ random.standard_normal((192, width), np.float32)).clip(0) for width in WIDTHS[1:]}
    sets = {WIDTHS[0]: means} | sets
    for width, values in sets.items():
        if not (own := folder / f"features-{width}").exists():
            own.mkdir(parents=True)
            for name, row in zip(slides["slide"], values, strict=True):
                np.save(own / f"{name}.npy", row[None])
    cancers = pd.get_dummies(slides["cancer"], dtype=int)[slides["cancer"].value_counts().index]
    table = pd.concat([slides[["slide", "patient"]], cancers], axis=1)
    table.to_csv(folder / "slides.csv", index=False)
    return table, sets


def command(folder: Path, out: str, settings: dict) -> tuple[float, float]:
    """Runs `cvrunner cv` in a new folder, and returns its seconds and the most memory that its driver held, in GB."""
    shutil.rmtree(folder / out, ignore_errors=True)
    (folder / "config.yaml").write_text(json.dumps(settings))
    started, memory = time.monotonic(), 0
    with (folder / f"{out}.log").open("w") as log:
        words = [sys.executable, "-m", "cvrunner", "cv", "--config", "config.yaml", "--out", out]
        process = psutil.Popen(words, cwd=folder, stdout=log, stderr=subprocess.STDOUT)
        while process.poll() is None:
            memory = max([memory, *(child.memory_info().rss for child in process.children() if child.is_running())])
            time.sleep(0.5)
    assert process.returncode == 0, f"See {folder / out}.log."
    return time.monotonic() - started, memory / 1e9


def busy_share(run: Path) -> float:
    """Returns the share of the slots' time that they spent fitting, from the first fit's start to the last's end."""
    fits = (json.loads(path.read_text()) for path in run.glob("targets/*/fits/*/fit.json"))
    starts, ends = np.array(list({(fit["started"], fit["ended"]) for fit in fits})).T
    return (ends - starts).sum() / (os.cpu_count() * (ends.max() - starts.min()))


def plain_loop(
    table: pd.DataFrame, targets: list[str], sets: list[np.ndarray], splits: pd.DataFrame
) -> tuple[int, float]:
    """Returns the number of fits and their seconds, on features that are in memory already."""

    def fit(features: np.ndarray, labels: np.ndarray, trains: np.ndarray) -> np.ndarray:
        model = make_pipeline(StandardScaler(), LogisticRegression(C=0.01, class_weight="balanced", max_iter=2000))
        return model.fit(features[trains], labels[trains]).decision_function(features[~trains])

    members = splits.query("role == 'train'").groupby(["repeat", "fold", "inner"])["patient"].agg(frozenset).unique()
    masks, started = [table["patient"].isin(each).to_numpy() for each in members], time.monotonic()
    fits = (delayed(fit)(each, table[name].to_numpy(), mask) for each in sets for name in targets for mask in masks)
    return len(Parallel(os.cpu_count())(fits)), time.monotonic() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--targets", type=int, default=20)
    parser.add_argument("--arms", type=int, default=4)
    parser.add_argument("--separate", type=int, default=2)
    parser.add_argument("--only", action="append", choices=COMMANDS)
    options = parser.parse_args()
    folder = options.folder.absolute()
    table, sets = write_inputs(options.data, folder)
    targets, widths = list(table)[2:][: options.targets], np.resize(WIDTHS, options.arms).tolist()
    # Past the fourth, arms repeat the feature sets under another C.
    arms = [
        {"name": f"arm{number}", "features": f"features-{width}", "probe_c": 0.01 * (1 + number // 4)}
        for number, width in enumerate(widths)
    ]
    shared = {"data": "slides.csv", "image_column": "slide", "frozen": True, "arms": arms, "methods": ["recalibrated"]}
    for name in options.only or COMMANDS:
        settings = shared | COMMANDS[name]
        seconds, memory = command(folder, "benchmark", settings | {"targets": targets})
        line = f"{name}: {seconds:.0f} s, driver {memory:.1f} GB, slots fitting {busy_share(folder / 'benchmark'):.0%}"
        if (
            chosen := targets[:: max(len(targets) // options.separate, 1)][: options.separate]
            if options.separate
            else []
        ):
            apart = len(targets) * np.mean(
                [command(folder, "one", settings | {"label_column": each})[0] for each in chosen]
            )
            line += f"; separate commands {apart:.0f} s, a ratio of {seconds / apart:.2f}"
        print(line, flush=True)
    if options.separate:
        splits = pd.read_parquet(folder / "benchmark/splits.parquet")
        fits, plain = plain_loop(table, targets, [sets[width] for width in widths], splits)
        print(f"scikit-learn, {fits:,} fits: {plain:.0f} s; the last benchmark took {seconds / plain:.2f} of that")


if __name__ == "__main__":
    main()
