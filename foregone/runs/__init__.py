"""Settings, input files, run directories and the stage runner. Nothing here imports torch."""
