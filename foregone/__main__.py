"""`python -m foregone`, which is how torchrun and accelerate start it."""

from foregone.cli import main

main()
