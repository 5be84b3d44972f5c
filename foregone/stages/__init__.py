"""The stages of a study, one module each, in the order of `records.run.STAGES`."""
