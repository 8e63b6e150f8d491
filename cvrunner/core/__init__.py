"""What every layer uses: errors, fingerprints, safe files, paths, progress and the phrases of messages."""
