"""Sets how large each step is, on a GPU and in a rehearsal without one."""

from dataclasses import dataclass

import torch

from benchmarks.gpu_check import PRETEND


@dataclass(frozen=True)
class Sizes:
    patients: int
    images_each: int  # at each of four magnifications
    picture: tuple[int, int]
    bag: tuple[int, int]  # the instances of the largest bag, and their features
    backbone: str
    image_size: int  # of the studies; the benchmark's is always 224
    study_epochs: int
    training_images: int  # in an epoch of the benchmark, which repeats the cohort's to reach this number
    fits_per_gpu: int


GPU = torch.cuda.is_available()
# 4,745 is what a BreakHis fit trains on. A bag of 20,000 instances reaches the GPU in more than one block.
FULL = Sizes(60, 2, (350, 230), (20_000, 512), "resnet50", 224, 10, 4745, 4)
REHEARSAL = Sizes(15, 1, (60, 40), (100, 16), "test_resnet", 32, 2, 32, 2)
SIZES = FULL if GPU and not PRETEND else REHEARSAL
