"""The command line. Heavy imports wait until a command needs them, so that --help is quick."""

# Importing a module registers its commands, and --help lists them in this order.
from cvrunner.cli import studies, report, trained_models, readers, index  # noqa: F401, I001
from cvrunner.cli.application import app as app
