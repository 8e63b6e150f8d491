"""The report of an external validation, which is a run's report of each cohort, beside the development study."""
