"""Times cvrunner's training step beside the bare one, on a CPU: python -m benchmarks.steps

They take turns in one process, step by step, so that a machine whose speed drifts favours neither.
"""

import os
import time
from dataclasses import replace
from functools import partial

import numpy as np

from cvrunner.cluster.ray_connection import HUGE_PAGES

os.environ.update(HUGE_PAGES)  # before torch reads it

import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from cvrunner.backbones.networks import choose_backbone, fetch
from cvrunner.engine.worker import TRIAL_RECIPE
from cvrunner.inputs.images.dataset import synthetic_images
from cvrunner.models.device import accelerated, best_precision
from cvrunner.models.finetune import FineTune
from cvrunner.models.fit import FitJob
from cvrunner.models.profiling import Workload

BATCH, SIZE, TURNS = 32, 224, 9

backbone, _ = fetch(choose_backbone("resnet18"), SIZE, False, 0)
job = FitJob.without_rows(replace(TRIAL_RECIPE, batch_size=BATCH), None, best_precision(False))
workload = Workload(FineTune(), job, partial(synthetic_images, backbone, job.recipe.min_crop_area))
images = torch.randn(BATCH, 3, SIZE, SIZE).contiguous(memory_format=torch.channels_last)
with accelerated(False, job.precision) as accelerator:
    trainer = workload.trainer(BATCH, accelerator)

    def bare():
        binary_cross_entropy_with_logits(trainer.network(images), torch.ones(BATCH, 1)).backward()
        trainer.optimiser.step()
        trainer.optimiser.zero_grad()

    def seconds(step):
        started = time.perf_counter()
        step()
        return time.perf_counter() - started

    for threads in (1, 2):
        torch.set_num_threads(threads)
        turns = np.array([(seconds(bare), seconds(lambda: trainer.steps(1))) for _ in range(1 + TURNS)][1:])
        (ceiling, ours), ratio = BATCH / np.median(turns, axis=0), np.median(turns[:, 0] / turns[:, 1])
        print(f"{threads} threads: bare {ceiling:.1f} images a second, cvrunner {ours:.1f}; ratio {ratio:.2f}")
