"""The command that analyses a reader study."""
