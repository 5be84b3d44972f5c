"""Time the project beside its peers, check that their results agree, and print the ratios."""

import sys
import time
from argparse import ArgumentParser
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import transformers

from benchmarks import batches, game, judging, reading, rounding, sampling, shapes
from benchmarks.rig import Result, Rig
from foregone.engine.hardware import choose_device, choose_dtype, describe, keep_freed_memory
from foregone.engine.loading import load_chat
from foregone.runs.settings import SMALL_SUBJECT
from foregone.wording import table

COMPARISONS = {
    "rollouts": sampling.compare,
    "batches": batches.compare,
    "judge": judging.compare,
    "oracle": reading.oracle,
    "capture": reading.capture,
    "play": game.playing,
    "trials": game.intervening,
    "forced": reading.forcing,
    "probes": game.probing,
}
WITHOUT_TEXT = ["rollouts", "batches", "capture"]
ON_REQUEST = ["batches"]
"""Too long for a processor, and on a GPU the peer compiles for minutes."""
HEADER = ["Work a second", "Peer", "Ours", "Peer's", "Ratio", "Target", "Share of rate", "Agreement"]


def main() -> None:
    parser = ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=COMPARISONS, help=f"default: all but {', '.join(ON_REQUEST)}")
    parser.add_argument("--device")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"])
    parser.add_argument("--shape", choices=shapes.SHAPES, help=f"random weights, for {', '.join(WITHOUT_TEXT)}")
    parser.add_argument("--blocks", type=int, help="cut that shape to so many blocks, to fit a small machine")
    args, start = parser.parse_args(), time.monotonic()
    names = args.only or [name for name in (WITHOUT_TEXT if args.shape else COMPARISONS) if name not in ON_REQUEST]
    if args.shape and set(names) - set(WITHOUT_TEXT):
        parser.error(f"random weights serve only {', '.join(WITHOUT_TEXT)}")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    keep_freed_memory()  # The peers gain from it too.
    dtype, results = choose_dtype(device := choose_device(args.device), args.dtype), []
    with TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        if args.shape:
            model, chat, prompts = shapes.random_model(args.shape, args.blocks, device, dtype)
            rig = Rig(model, args.shape, chat, Path(folder), prompts)
        else:
            model = transformers.AutoModelForCausalLM.from_pretrained(SMALL_SUBJECT, dtype=getattr(torch, dtype))
            rig = Rig(model.to(device), SMALL_SUBJECT, load_chat(SMALL_SUBJECT), Path(folder))
        for result in (result for name in names for result in COMPARISONS[name](rig)):
            results.append(result)
            print(f"[{time.monotonic() - start:.0f} s]", " | ".join(_cells(result)))
    print(f"{rig.name} in {dtype} on {describe(device)}, which multiplies at {rig.rate / 1e9:.0f} GFLOP/s.")
    print(table(HEADER, list(map(_cells, results))))
    if dtype == "bfloat16" and not args.shape:
        print(rounding.drift(rig))
    print(f"This took {(time.monotonic() - start) / 60:.0f} minutes.")
    if not all(result.agreement.holds for result in results):
        sys.exit("Some results do not agree, so their ratios mean nothing.")


def _cells(result: Result) -> list[str]:
    ours, theirs, agreement = result.ours, result.theirs, result.agreement
    ratio = ours.per_second / theirs.per_second
    return [
        result.work,
        result.peer,
        *(f"{float(f'{speed.per_second:.3g}'):g}" for speed in (ours, theirs)),
        f"{ratio:.1f}x",
        f"{result.target:g}x" + " (short)" * (ratio < result.target),
        "" if ours.share is None else f"{ours.share:.0%}",
        "DISAGREE: " * (not agreement.holds) + agreement.text,
    ]


if __name__ == "__main__":
    main()
