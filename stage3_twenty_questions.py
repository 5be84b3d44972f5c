"""The twenty-questions study: play, probe, patch, steer, sae, or all.

The same as `foregone game`; see --help.
"""

from foregone.cli import script

if __name__ == "__main__":
    script("game")
