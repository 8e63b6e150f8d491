"""Times an epoch of a 3-D network beside MONAI's cached loader: python -m benchmarks.volumes.epoch

All three take turns on one thread, with the same network, precision and synthetic scans.
"""

import time
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from monai import transforms
from monai.data import CacheDataset, DataLoader

from cvrunner.backbones.networks import choose_backbone, fetch_volumetric
from cvrunner.engine.worker import TRIAL_RECIPE
from cvrunner.inputs.volumes.dataset import synthetic_scans
from cvrunner.inputs.volumes.views import WholeVolume
from cvrunner.models.device import accelerated, best_precision
from cvrunner.models.finetune import FineTune
from cvrunner.models.fit import FitJob
from cvrunner.models.profiling import Workload

SCANS, SHAPE, TURNS = 48, (2, 16, 64, 64), 5
RECIPE = replace(TRIAL_RECIPE, min_crop_area=0.9, flip_probability=0)
ANGLE = np.radians(RECIPE.rotation_degrees)
AUGMENTATION = [
    transforms.RandAffine(1, (ANGLE, ANGLE / 4, ANGLE / 4), None, (0.4, 1.6, 1.6), (0.05,) * 3, padding_mode="zeros"),
    transforms.RandScaleIntensity(RECIPE.colour_jitter, 1),
    transforms.RandShiftIntensity(RECIPE.colour_jitter / 2, prob=1),
]


def plain_epoch(trainer, batches):
    for batch in batches:
        logits = trainer.network(torch.as_tensor(batch).contiguous(memory_format=torch.channels_last_3d))
        torch.nn.functional.binary_cross_entropy_with_logits(logits, torch.ones_like(logits)).backward()
        trainer.optimiser.step()
        trainer.optimiser.zero_grad()


def main():
    torch.set_num_threads(1)
    backbone, precision = fetch_volumetric(choose_backbone("monai:resnet10"), SHAPE, 0)[0], best_precision(False)
    make_data = partial(synthetic_scans, WholeVolume((2, 2, 8), SHAPE[:0:-1]), SHAPE[0], backbone)
    scans = torch.rand(SCANS, *SHAPE)
    cached = CacheDataset(list(scans), transforms.Compose(AUGMENTATION), progress=False)
    with accelerated(False, precision) as accelerator:
        trainer = Workload(FineTune(), FitJob.without_rows(RECIPE, None, precision), make_data).trainer(
            SCANS, accelerator
        )
        epochs = {
            "cvrunner": lambda: trainer.steps(1),
            "MONAI's cached loader": lambda: plain_epoch(trainer, DataLoader(cached, batch_size=8, shuffle=True)),
            "the network alone": lambda: plain_epoch(trainer, scans.split(8)),
        }
        seconds = {name: [] for name in epochs}
        for _ in range(1 + TURNS):
            for name, epoch in epochs.items():
                started = time.process_time()
                epoch()
                seconds[name].append(time.process_time() - started)
    for name, own in seconds.items():
        print(f"{name}, {precision}: {np.median(own[1:]):.2f} s of CPU an epoch")


if __name__ == "__main__":
    main()
