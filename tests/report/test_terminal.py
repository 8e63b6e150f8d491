import pytest
from rich.console import Console

from cvrunner.core.progress import TaskState
from cvrunner.report.terminal import ProgressDisplay, console


@pytest.mark.parametrize("terminal", [True, False])
def test_the_display_shows_fits_epochs_and_time_left(terminal, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    output = Console(force_terminal=terminal, markup=False, highlight=False, width=120)
    with output.capture() as captured, ProgressDisplay(output) as display:
        display.started -= 600
        display.tasks = {
            "a": TaskState("first", "fit", 1, "done", 10, 30),
            "b": TaskState("[b]second", "fit", 1, "running", 5, 30),
        }
        for task in display.tasks.values():
            display.changed(task)
        if terminal:
            output.print("redraw")
    assert "fits 1/2 done, 1 running; about 3 min left" in captured.get()
    assert "[b]second: epoch 5/30" in captured.get()
    assert ("\x1b" in captured.get()) == terminal


def test_a_notebook_gets_plain_lines(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")  # as a Jupyter kernel does
    monkeypatch.setenv("TERM", "xterm-color")
    with ProgressDisplay(console()) as display:
        display.changed(TaskState("first", "fit", 1, "running", 5, 30))
    assert capsys.readouterr().out == "first: epoch 5/30\n"
