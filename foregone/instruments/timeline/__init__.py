"""What the timeline's instruments share: rollouts cut at sentence boundaries, to be measured and then summarised.

Axes: B boundaries, D residual width. Probabilities are lists in the order of the question's options.
"""
