"""Stage 3: ask the activation oracle about each reply, before and at its commitment.

The same as `foregone oracle`; see --help.
"""

from foregone.cli import script

if __name__ == "__main__":
    script("oracle")
