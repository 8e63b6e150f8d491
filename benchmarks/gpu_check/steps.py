"""Runs each step as a process of its own, so that one which fails or hangs costs no other its figures."""

import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass, field

LINES_OF_A_FAILURE = 40


@dataclass
class Steps:
    deadline: float  # by time.monotonic()
    longest_step: float
    failures: list[str] = field(default_factory=list)

    def run(self, title: str, *arguments: object) -> list[str]:
        """Returns the lines that `python ARGUMENTS` printed, even if it then failed."""
        seconds = min(self.longest_step, self.deadline - time.monotonic())
        if seconds <= 0:
            self.failures.append(f"**{title}** did not run: no time was left.")
            return []
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        step = subprocess.Popen([sys.executable, *map(str, arguments)], start_new_session=True, **pipes)
        try:
            output, errors = step.communicate(timeout=seconds)
            ending = f"failed with status {step.returncode}"
        except (subprocess.TimeoutExpired, KeyboardInterrupt) as stop:
            os.killpg(step.pid, signal.SIGKILL)
            if isinstance(stop, KeyboardInterrupt):
                raise
            output, errors = step.communicate()
            ending = f"was stopped after {seconds:.0f} s"
        if step.returncode:
            last = (output + errors).splitlines()[-LINES_OF_A_FAILURE:]
            self.failures.append("\n".join([f"**{title}** {ending}:", "", "```", *last, "```"]))
        return output.splitlines()
