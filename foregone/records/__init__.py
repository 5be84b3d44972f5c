"""Study files, settings, run directories and the stage runner. Nothing here imports torch."""
