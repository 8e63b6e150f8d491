"""A search's own tasks in the real queue, with a function in place of training."""

from types import SimpleNamespace

from cvrunner.cluster.resources import Request
from cvrunner.cluster.tasks import TaskQueue
from cvrunner.config.loading import load_config
from cvrunner.core.errors import TaskError
from cvrunner.engine.tasks.searches import SearchTasks
from cvrunner.models.fit import FitResult
from cvrunner.plan.arms import arms_of
from cvrunner.runs.folder import RunFolder

KEY = "0" * 20
SPACE = {
    "learning_rate": {"loguniform": [1e-5, 3e-3]},
    "weight_decay": [0, 1e-4, 1e-3],
    "augmentation_strength": {"uniform": [0.5, 2]},
}


class ScriptedSearch(SearchTasks):
    def _nll(self, logits):
        return logits


def run_scripted(out, loss, search, seed=0, epochs=9, pick=lambda ready: ready[0], stop_after=None):
    """Returns search.json, or None if it was stopped after that many tasks, and each (trial, epoch) that it trained.

    `loss(trial, settings, epoch)` may raise TaskError. `pick` chooses which of the ready tasks ends next.
    """
    config = load_config(backbones=["test_resnet"], epochs=epochs, schedule="cosine", search=search, seed=seed)
    (arm,), folder, trained = arms_of(config), RunFolder(out), []

    def train(_, settings, name, epoch):
        trained.append((trial := int(name.partition("-")[2]), epoch))
        return FitResult(loss(trial, settings, epoch), None, [{}] * epoch)

    plan = SimpleNamespace(config=config, fits={}, size_of=lambda _: (1, 1), row_count=lambda _: 1)
    launcher = SimpleNamespace(backlog=SimpleNamespace(plan=plan, folder=folder), request=Request(), work=train)
    fit = SimpleNamespace(key=KEY, title="search", arm=arm, train=None)
    queue = TaskQueue(ScriptedSearch(fit, launcher).tasks(frozenset()), lambda _: None)
    while len(trained) != stop_after and (ready := queue.ready()):
        queue.remove(task := pick(ready))
        try:
            task.receive(task.work(), {})
        except TaskError as error:
            queue.fail(task, error)
        else:
            queue.mark(task, "done")
    return folder.search(KEY), trained
