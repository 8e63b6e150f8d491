"""All that knows the run folders of earlier releases. Its values are history, and never follow today's code."""
