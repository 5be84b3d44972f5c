"""The statistics of a run's timelines, from its records alone."""
