"""Stage 4: split the oracle's read-outs by the options' words near them.

The same as `foregone strata`; see --help.
"""

from foregone.cli import script

if __name__ == "__main__":
    script("strata")
