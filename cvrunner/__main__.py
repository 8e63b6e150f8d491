"""The entry point of the `cvrunner` command."""

from cvrunner.cli import app
from cvrunner.cli.stopping import supervise


def main() -> None:
    """Runs the command line in a child process, so that a stop is reported even if Ray ends that process."""
    supervise()
    app(prog_name="cvrunner")


if __name__ == "__main__":
    main()
