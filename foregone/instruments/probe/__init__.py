"""Linear probes: one solver, read along a timeline or over a game's anchors."""
