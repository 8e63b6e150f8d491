"""Runs the fits as a plain script would, with Pillow and torchvision in a DataLoader, in fp32 and one at a time."""

import copy
import time

import joblib
import timm
import torch
from PIL import Image
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from benchmarks.training.job import BATCH, GPU, SIZE, Fit, Job, Measured
from cvrunner.models.fit import LabelledRows
from cvrunner.targets.binary import Binary

TO_INPUT = [transforms.ToTensor(), transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
TRAINING = transforms.Compose(
    [
        transforms.RandomResizedCrop(SIZE, scale=(0.8, 1)),
        transforms.RandomHorizontalFlip(),
        transforms.RandomVerticalFlip(),
        transforms.RandomRotation(15),
        transforms.ColorJitter(0.1, 0.1, 0.1),
        *TO_INPUT,
    ]
)
EVALUATION = transforms.Compose([transforms.Resize(256), transforms.CenterCrop(SIZE), *TO_INPUT])
DEVICE = "cuda" if GPU else "cpu"


class Images(Dataset):
    def __init__(self, job: Job, examples: LabelledRows, transform: transforms.Compose) -> None:
        self.paths, self.examples, self.transform = job.paths, examples, transform

    def __len__(self) -> int:
        return len(self.examples.rows)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, ...]:
        image = self.transform(Image.open(self.paths[self.examples.rows[index]]).convert("RGB"))
        return image, *torch.tensor([self.examples.labels[index], self.examples.weights[index]], dtype=torch.float32)


def loaders(job: Job, fit: Fit, workers: int | None = None, **options: object) -> list[DataLoader]:
    """Returns the loaders of the training, validation and test images."""
    return [
        DataLoader(Images(job, part, how), BATCH, how is TRAINING, num_workers=workers or joblib.cpu_count(), **options)
        for part, how in ((fit.train, TRAINING), (fit.validation, EVALUATION), (fit.test, EVALUATION))
    ]


@torch.no_grad()
def logits_of(network: torch.nn.Module, loader: DataLoader) -> torch.Tensor:
    network.eval()
    return torch.cat([network(images.to(DEVICE))[:, 0].cpu() for images, _, _ in loader])


def validation_scores(logits: torch.Tensor, fit: Fit) -> dict[str, float]:
    return Binary().validation_scores(logits.cpu().numpy()[:, None], fit.validation.labels, fit.validation.weights)


def train(job: Job, fit: Fit, epochs: int, workers: int | None = None) -> list[dict[str, float]]:
    torch.manual_seed(fit.seed)
    network = timm.create_model(job.backbone, pretrained=job.pretrained, num_classes=1).to(DEVICE)
    optimiser = torch.optim.Adam(network.parameters(), job.recipe.learning_rate, weight_decay=job.recipe.weight_decay)
    schedule = torch.optim.lr_scheduler.ReduceLROnPlateau(optimiser, "max", factor=0.5, patience=2)
    training, validation, test = loaders(job, fit, workers)
    history, best = [], {}
    for _ in range(epochs):
        started, total = time.time(), 0.0
        network.train()
        for batch in training:
            images, labels, weights = (each.to(DEVICE) for each in batch)
            optimiser.zero_grad()
            loss = binary_cross_entropy_with_logits(network(images)[:, 0], labels, weights)
            loss.backward()
            optimiser.step()
            total += loss.item() * len(labels)
        facts = {"train_seconds": time.time() - started, "train_loss": total / len(fit.train.rows)}
        facts |= validation_scores(logits_of(network, validation), fit)
        if all(facts["validation_macro_f1"] > earlier["validation_macro_f1"] for earlier in history):
            best = copy.deepcopy(network.state_dict())
        schedule.step(facts["validation_macro_f1"])
        history.append(facts | {"seconds": time.time() - started})
    network.load_state_dict(best)
    logits_of(network, test)
    return history


def one_after_another(job: Job, train_one) -> Measured:
    train_one(job, job.warm_up, 1)
    started = time.time()
    histories = [train_one(job, fit, job.recipe.epochs) for fit in job.fits]
    stepping = sum(epoch["train_seconds"] for history in histories for epoch in history)
    return Measured(started, time.time(), job.training_images / stepping, histories)


def run(job: Job, compiled: bool) -> Measured:
    return one_after_another(job, train)
