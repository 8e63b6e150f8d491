"""The settings of a command, as one validated model, and how they are read from a file and from flags."""
