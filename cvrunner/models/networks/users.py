"""Gives a user's network the form of cvrunner's own."""

from torch import Tensor, nn

from cvrunner.config.users_model import Model
from cvrunner.models.networks.bags import BagByBag


class UsersBagNetwork(BagByBag):
    def __init__(self, features: int, own: nn.Module, model: Model) -> None:
        super().__init__(features)
        self.own, self.model = own, model

    def score(self, bag: Tensor) -> Tensor:
        # A copy, because the bags of a batch share their memory, and the user's code may change one in place.
        logits = self.own(self.model.augment(bag.clone()) if self.training else bag)
        return logits[0] if logits.ndim == 2 and len(logits) == 1 else logits


class UsersImageNetwork(nn.Module):
    def __init__(self, own: nn.Module, model: Model) -> None:
        super().__init__()
        self.own, self.model = own, model

    def forward(self, images: Tensor) -> Tensor:
        # Ours are channels-last, on which the user's `view` would fail.
        return self.own((self.model.augment(images) if self.training else images).contiguous())
