"""Decides how many fits share a node or a card, by their measured memory."""

from dataclasses import replace
from functools import partial

from cvrunner.cluster.resources import gpu_fraction
from cvrunner.core.phrases import counted
from cvrunner.core.progress import Progress
from cvrunner.engine.machines import Machines
from cvrunner.engine.on_node import measure_memory
from cvrunner.models.dummy_training import job_without_images
from cvrunner.models.footprint import Footprint
from cvrunner.plan.arms import Arm
from cvrunner.plan.plan import Plan
from cvrunner.sources.pixel_cache import cache_bytes

USABLE_SHARE_OF_CARD, MOST_FITS_A_CARD = 0.85, 4


def largest_footprint(plan: Plan, arms: list[Arm], compiled: set[str], machines: Machines) -> Footprint:
    """Of a fit of any of these arms, on a node that fits run on."""
    measured = []
    for arm in arms:
        options = {"compile": arm.name in compiled, "cudnn_benchmark": plan.config.cudnn_benchmark}
        job = job_without_images(plan.backbones[arm.name], arm.recipe, plan.precision_of(arm), **options)
        measured.append(machines.ask(f"the memory of {arm.name}", partial(measure_memory, job), machines.request()))
    memory, card = (max(getattr(each, kind) for each in measured) for kind in ("memory", "card_memory"))
    if card and plan.config.images_on_gpu:  # each fit has its own copy, for training and for evaluation
        card += 2 * cache_bytes(len(plan.images), max(arm.settings.image_size for arm in arms))
    return Footprint(memory, card, measured[0].card_size)


def fits_a_card(footprint: Footprint) -> int:
    return int(max(1, USABLE_SHARE_OF_CARD * footprint.card_size // footprint.card_memory))


def may_share(plan: Plan, machines: Machines) -> bool:
    """Whether two fits could meet on one node. If not, there is nothing to measure for."""
    if plan.config.executor == "inline" or plan.config.max_concurrent_fits == 1:
        return False
    request = machines.request()
    return bool(plan.config.pack_gpus and request.gpus) or any(request.slots([node]) > 1 for node in machines.nodes())


def admit(footprint: Footprint, pack: bool, machines: Machines, progress: Progress) -> None:
    """Narrows what each fit asks for. The threads stay, because they decide a fit's rounding."""
    request = machines.request()
    if footprint.card_size:
        sharing = min(fits_a_card(footprint), MOST_FITS_A_CARD if pack else request.tasks_per_gpu)
        if pack or sharing < request.tasks_per_gpu:
            request = replace(request, gpus=gpu_fraction(sharing))
            progress.say(f"Each card holds {counted(sharing, 'fit')} of {footprint.card_memory / 1e9:.1f} GB.")
    nodes = [node for node in machines.nodes() if request.slots([node]) and node.get("memory")]
    most = max((node["memory"] for node in nodes), default=footprint.memory)
    # One that seems too large for every node is still tried, alone.
    bounded = replace(request, memory=int(min(footprint.memory, most)))
    if bounded.slots(nodes) < request.slots(nodes):
        request = bounded
        idle = "" if request.gpus else " A larger --cpus-per-fit would use the idle cores."
        progress.say(
            f"A fit needs about {footprint.memory / 1e9:.1f} GB, so {request.slots(nodes)} can run at once.{idle}"
        )
    if footprint.memory > most:
        progress.say(f"Warning: a fit may need more than the {most / 1e9:.1f} GB that are free. See --batch-size.")
    machines.ask_for(request)
