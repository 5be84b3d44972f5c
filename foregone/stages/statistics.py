"""Stage 5: statistics.json and figures, for the recorded runs in data/ and for a user's run."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from foregone.errors import UserError
from foregone.records import files
from foregone.records.files import Record
from foregone.records.run import MANIFEST, Run
from foregone.stats import report, summary

ROOT = Path(__file__).parents[2]
"""The clone that the package runs from. An installed wheel has no recorded runs."""
PAPER = "paper"
FIGURES = {"wrong_answers": "Wrong first commitments", "readouts": "Oracle read-outs before and at the commitment"}


def has_recorded_runs() -> bool:
    return (ROOT / "data" / PAPER / "stated.csv").exists()


def for_recorded_runs(check: bool) -> None:
    if not has_recorded_runs():
        raise UserError("The recorded runs are in the repository's data/ folder. Run this from a clone.")
    found = {PAPER: summary.of_paper(ROOT / "data" / PAPER)}
    for manifest in sorted(ROOT.glob(f"data/*/{MANIFEST}")):
        found[manifest.parent.name] = summary.of_run(Run.open(manifest.parent))
    for name, statistics in found.items():
        _heading(f"Recorded: data/{name}")
        print((report.of_paper if name == PAPER else report.of_run)(statistics))
    out = ROOT / "stage2_results" / "statistics.json"
    if check:
        _check(out, found)
    else:
        _write(out, found, {f"{name}_": statistics for name, statistics in found.items()})


def for_run(run: Run, check: bool = False, brief: bool = False) -> None:
    found = summary.of_run(run)
    _heading(f"Your run: {run.folder}")
    if check:
        _check(run.path("statistics"), found)
        return
    _write(run.path("statistics"), found, {"": found})
    print((report.findings if brief else report.of_run)(found))
    if found["stages_to_do"]:
        print(run.next(found["stages_to_do"][0]))


def _heading(text: str) -> None:
    print(f"\n{text}\n{'=' * len(text)}")


def _unchanged(path: Path, found: Record) -> bool:
    return path.exists() and files.read_text(path) == files.pretty(found)


def _check(path: Path, found: Record) -> None:
    if not _unchanged(path, found):
        place = next(_differences(files.read_json(path), found, ""), "its layout")
        raise UserError(f"{path} differs from what the data gives, first at {place}.")
    print(f"\n{path.name} is exactly what the data gives.")


def _differences(stored: Any, computed: Any, place: str) -> Iterator[str]:
    if isinstance(stored, dict) and isinstance(computed, dict):
        for key in {**computed, **stored}:
            yield from _differences(stored.get(key), computed.get(key), f"{place}.{key}".lstrip("."))
    elif stored != computed:
        yield f"{place}: {str(stored)[:80]} in the file, {str(computed)[:80]} computed"


def _write(path: Path, found: Record, drawn: dict[str, Record]) -> None:
    """Figures are drawn only when the numbers change, so a reviewer's rerun needs no plotting library."""
    unchanged = _unchanged(path, found)
    path.parent.mkdir(exist_ok=True)
    for prefix, statistics in drawn.items():
        sampled = statistics["behaviour"]["sampled"].values()
        has = {
            "wrong_answers": any(cell["wrong_of_labelled"]["of"] for cell in sampled),
            "readouts": "inference" in statistics,
        }
        for name, title in FIGURES.items():
            figure = path.with_name(f"{prefix}{name}.png")
            if not has[name]:
                figure.unlink(missing_ok=True)
            elif not (unchanged and figure.exists()):
                from foregone.stats.figures import draw

                draw(name, statistics, f"{title}: {Path(statistics.get('model', 'the paper')).name}", figure)
    if not unchanged:
        files.write(path, files.pretty(found))
    print(f"\nStatistics and figures: {path.parent}/")
