"""One file a command. Each reads from top to bottom as that command's steps."""
