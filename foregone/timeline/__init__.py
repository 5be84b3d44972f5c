"""The timeline: what each instrument reads at each sentence boundary of a rollout, and tests of the cause.

Axes: B boundaries, D residual width. Probabilities are lists in the order of the question's options.
"""
