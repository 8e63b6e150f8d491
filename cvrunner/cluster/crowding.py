"""Lets fewer tasks share a node or a card, once one of them has run out of memory there."""

from dataclasses import replace

from cvrunner.cluster.resources import Request, Resources, card_share


class Crowding:
    def __init__(self) -> None:
        self._eased: dict[Request, Request] = {}

    def request(self, asked: Request) -> Request:
        """What a task that asks for this is to get."""
        while asked in self._eased:
            asked = self._eased[asked]
        return asked

    def ease_node(self, held: Request, node: Resources, tasks: int) -> bool:
        """`tasks` ran on the node when one of them, with `held`, was killed. Whether fewer will run from now on."""
        fewer = min(tasks, held.slots([node])) - 1
        if held not in self._eased and fewer > 0 and node.get("memory"):
            self._eased[held] = replace(held, memory=int(node["memory"] / (fewer + 0.5)))
        return held in self._eased

    def ease_card(self, held: Request) -> bool:
        if held not in self._eased and 0 < held.gpus <= 0.5:
            self._eased[held] = replace(held, gpus=card_share(held.a_card - 1))
        return held in self._eased
