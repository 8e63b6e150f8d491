"""What every layer uses: errors, fingerprints, safe files, progress and the outcome."""
