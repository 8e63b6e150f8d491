"""The command line. Heavy imports wait until a command needs them, so that --help is quick."""

# Importing a module registers its commands.
from cvrunner.cli import index, readers, report, studies, trained_models  # noqa: F401
from cvrunner.cli.application import app as app
