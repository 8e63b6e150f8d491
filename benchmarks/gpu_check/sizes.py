"""How large each step is: on a card, and in the rehearsal on a CPU."""

from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Sizes:
    patients: int
    images_each: int  # at each of four magnifications
    picture: tuple[int, int]
    backbone: str
    image_size: int  # of the study; the benchmark's is always 224
    study_epochs: int
    training_images: int  # in an epoch of the benchmark, which repeats the cohort's to reach this number
    fits_a_card: int


GPU = torch.cuda.is_available()
# 4,745 is what a BreakHis fit trains on.
ON_A_CARD = Sizes(60, 2, (350, 230), "resnet50", 224, 10, 4745, 4)
ON_A_CPU = Sizes(15, 1, (60, 40), "test_resnet", 32, 2, 32, 2)
SIZES = ON_A_CARD if GPU else ON_A_CPU
