"""The only reader and writer of a run folder, and of its older forms. docs/run-folder.md describes the format."""
