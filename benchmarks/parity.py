"""Does the fast path learn as the plain one does? One split, several seeds: python -m benchmarks.parity PATH"""

import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd

from benchmarks.training import ours, plain
from benchmarks.training.job import make_job
from cvrunner.models.fit import kept_epoch

SEEDS, EPOCHS, RATE = 4, 5, 1e-3

job = make_job(Path(sys.argv[1]), "resnet18.a1_in1k", True, 1, EPOCHS, None, RATE)
job = replace(job, fits=[replace(job.fits[0], seed=seed) for seed in range(SEEDS)])
for name, contender in (("plain", plain), ("cvrunner", ours)):
    histories = contender.run(job, False).histories
    for when, epochs in (("kept", [h[kept_epoch(h) - 1] for h in histories]), ("last", [h[-1] for h in histories])):
        table = pd.DataFrame(epochs)[["train_loss", "validation_loss", "validation_auroc"]]
        spreads = (f"{key} {own.mean():.3f} ({own.min():.3f} to {own.max():.3f})" for key, own in table.items())
        print(f"{name}, {when} epoch: {', '.join(spreads)}", flush=True)
