"""Stage 5: write statistics.json and the figures. It needs no torch, model or network.

The same as `foregone statistics`; see --help.
"""

from foregone.cli import script

if __name__ == "__main__":
    script("statistics")
