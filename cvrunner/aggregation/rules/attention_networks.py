"""The study's attention network, and one anchored to `platt`. Both are for two classes."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from cvrunner.aggregation.image_predictions import ImagePredictions
from cvrunner.aggregation.rules.interface import FittingData, LabelledPredictions, Parameters
from cvrunner.aggregation.rules.learned import PLATT

HIDDEN, ATTENTION_HIDDEN, DROPOUT = 64, 32, 0.10
LEARNING_RATE, WEIGHT_DECAY, EPOCHS, PATIENCE = 1e-3, 1e-4, 200, 30


def features(images: ImagePredictions) -> np.ndarray:
    """Returns the (images, 5 + magnifications) inputs of the networks."""
    spread = np.nanstd(images.index.mean_by_magnification(images.p), axis=1)
    one_hot = np.eye(images.index.magnifications)[images.index.magnification]
    disagreement = np.abs(images.p - images.secondary_p)
    return np.column_stack(
        [images.p, images.entropy, images.confidence, one_hot, spread[images.index.patient], disagreement]
    )


class PatientBatch:
    """A batch holds all of a set's patients."""

    def __init__(self, images: ImagePredictions) -> None:
        self.features = torch.tensor(features(images), dtype=torch.float32)
        self.logit = torch.tensor(images.logit[:, 0], dtype=torch.float64)
        self.patient = torch.tensor(images.index.patient)
        self.patients = images.index.patients

    def sum(self, values: Tensor) -> Tensor:
        return values.new_zeros(self.patients, *values.shape[1:]).index_add(0, self.patient, values)

    def softmax(self, scores: Tensor) -> Tensor:
        tops = scores.new_zeros(self.patients).scatter_reduce(0, self.patient, scores, "amax", include_self=False)
        shares = (scores - tops.detach()[self.patient]).exp()
        return shares / self.sum(shares)[self.patient]


class Attention(nn.Module):
    """The network weighs each image within its patient. A subclass says what is pooled, and how epochs are scored."""

    validates_start = False

    def __init__(self, magnifications: int) -> None:
        super().__init__()
        self.embed = nn.Sequential(
            *(nn.Linear(5 + magnifications, HIDDEN), nn.ReLU(), nn.Dropout(DROPOUT)),
            *(nn.Linear(HIDDEN, HIDDEN), nn.ReLU()),
        )
        self.attend = nn.Sequential(nn.Linear(HIDDEN, ATTENTION_HIDDEN), nn.Tanh())
        self.weigh = nn.Linear(ATTENTION_HIDDEN, 1)

    def forward(self, batch: PatientBatch) -> tuple[Tensor, Tensor]:
        """Returns patient logits and image weights. It pools in float64, so that an untrained start equals `platt`."""
        hidden = self.embed(batch.features)
        weights = batch.softmax(self.weigh(self.attend(hidden))[:, 0].double())
        return self.pool(batch, hidden, weights), weights

    def pool(self, batch: PatientBatch, hidden: Tensor, weights: Tensor) -> Tensor:
        raise NotImplementedError

    def initialise(self, data: FittingData, labels: np.ndarray) -> np.ndarray:
        """Sets the starting point, and returns the training patients' loss weights."""
        raise NotImplementedError

    def validation_score(self, logits: np.ndarray, validation: LabelledPredictions) -> float:
        """Returns the score of an epoch, of which the highest is kept."""
        raise NotImplementedError

    @classmethod
    def fit(cls, data: FittingData) -> Parameters:
        train, validation = data.split()
        train_batch, validation_batch = PatientBatch(train.images), PatientBatch(validation.images)
        labels = torch.tensor(train.labels, dtype=torch.float64)
        torch.manual_seed(data.seed)
        network = cls(train.images.index.magnifications)
        loss_weights = torch.tensor(network.initialise(data, train.labels))
        optimiser = torch.optim.Adam(network.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY)
        best, best_score, best_epoch = {}, -np.inf, 0
        for epoch in range(0 if cls.validates_start else 1, EPOCHS + 1):
            if epoch:
                optimiser.zero_grad()
                binary_cross_entropy_with_logits(network.train()(train_batch)[0], labels, loss_weights).backward()
                optimiser.step()
            with torch.no_grad():
                score = network.validation_score(network.eval()(validation_batch)[0].numpy(), validation)
            if score > best_score:
                best = {key: value.numpy().copy() for key, value in network.state_dict().items()}
                best_score, best_epoch = score, epoch
            if epoch - best_epoch >= PATIENCE:
                break
        return best | {"kept_epoch": np.array([best_epoch])}

    @classmethod
    @torch.no_grad()
    def predict(cls, images: ImagePredictions, parameters: Parameters) -> tuple[np.ndarray, np.ndarray]:
        """Returns the patient probabilities and the image weights."""
        network = cls(images.index.magnifications).eval()
        network.load_state_dict({key: torch.tensor(parameters[key]) for key in network.state_dict()})
        logits, weights = network(PatientBatch(images))
        return images.target.probabilities(logits.numpy()[:, None]), weights.numpy()


class StudyAttention(Attention):
    def __init__(self, magnifications: int) -> None:
        super().__init__(magnifications)
        self.head = nn.Linear(HIDDEN, 1)

    def pool(self, batch: PatientBatch, hidden: Tensor, weights: Tensor) -> Tensor:
        # The head is linear and the weights sum to 1, so it may be applied before the sum.
        return batch.sum(weights * self.head(hidden)[:, 0])

    def initialise(self, data: FittingData, labels: np.ndarray) -> np.ndarray:
        return len(labels) / (2 * np.bincount(labels)[labels])

    def validation_score(self, logits: np.ndarray, validation: LabelledPredictions) -> float:
        target = validation.images.target.classification
        return target.macro_f1(validation.labels, target.decisions_of_logits(logits[:, None]))


class AnchoredAttention(Attention):
    validates_start = True

    def __init__(self, magnifications: int) -> None:
        super().__init__(magnifications)
        self.theta = nn.Parameter(torch.zeros(2, dtype=torch.float64))

    def pool(self, batch: PatientBatch, hidden: Tensor, weights: Tensor) -> Tensor:
        return self.theta[0] + self.theta[1] * batch.sum(weights * batch.logit)

    def initialise(self, data: FittingData, labels: np.ndarray) -> np.ndarray:
        self.theta.data = torch.tensor(PLATT.fit(data)["theta"])
        nn.init.zeros_(self.weigh.weight)
        nn.init.zeros_(self.weigh.bias)
        return np.ones(len(labels))

    def validation_score(self, logits: np.ndarray, validation: LabelledPredictions) -> float:
        return -float(np.mean(np.logaddexp(0, logits) - validation.labels * logits))
