"""Stage 2: validate the judge, label each reply, and find where it first commits.

The same as `foregone judge`; see --help.
"""

from foregone.cli import script

if __name__ == "__main__":
    script("judge")
