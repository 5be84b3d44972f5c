"""Stage 1: sample replies to the question and to its follow-up.

The same as `foregone rollouts`; see --help.
"""

from foregone.cli import script

if __name__ == "__main__":
    script("rollouts")
