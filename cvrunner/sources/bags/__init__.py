"""Feature bags: for each slide, one file with a row of features for each of its tiles, which are its *instances*."""
