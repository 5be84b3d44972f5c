"""Stage 5: statistics.json and figures, for the recorded runs in data/ and for a user's run."""

from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from foregone.errors import UserError
from foregone.records import files
from foregone.records.files import Record
from foregone.records.game import SELF, GameRun
from foregone.records.opening import AnyRun, open_run
from foregone.records.run import MANIFEST
from foregone.stats import report, summary
from foregone.stats.game import report as game_report
from foregone.stats.game import summary as game_summary

ROOT = Path(__file__).parents[2]
"""The clone that the package runs from. An installed wheel has no recorded runs."""
PAPER = "paper"
FIGURES = {
    "wrong_answers": "Wrong first commitments",
    "readouts": "Oracle read-outs before and at the commitment",
    "probe_grid": "Probes for the reveal",
    "probe_curve": "Probes over the game",
    "flips": "Does an edit move the reveal?",
}
"""The name of a figure's file and of the function that draws it -> its title."""


def has_recorded_runs() -> bool:
    return (ROOT / "data" / PAPER / "stated.csv").exists()


def for_recorded_runs(check: bool) -> None:
    if not has_recorded_runs():
        raise UserError("The recorded runs are in the repository's data/ folder. Run this from a clone.")
    found = {PAPER: summary.of_paper(ROOT / "data" / PAPER)}
    for manifest in sorted(ROOT.glob(f"data/*/{MANIFEST}")):
        found[manifest.parent.name] = _of_run(open_run(manifest.parent))
    for name, statistics in found.items():
        _heading(f"Recorded: data/{name}")
        print(report.of_paper(statistics) if name == PAPER else _text(statistics, brief=False))
    out = ROOT / "stage2_results" / "statistics.json"
    if check:
        _check(out, found)
    else:
        _write(out, found, {f"{name}_": statistics for name, statistics in found.items()})


def for_run(run: AnyRun, check: bool = False, brief: bool = False) -> None:
    found = _of_run(run)
    _heading(f"Your run: {run.folder}")
    if check:
        _check(run.path("statistics"), found)
        return
    _write(run.path("statistics"), found, {"": found})
    print(_text(found, brief))
    if found["stages_to_do"]:
        print(run.next(found["stages_to_do"][0]))


def _of_run(run: AnyRun) -> Record:
    return game_summary.of_run(run) if isinstance(run, GameRun) else summary.of_run(run)


def _text(found: Record, brief: bool) -> str:
    writer: Any = game_report if "play" in found else report
    return writer.findings(found) if brief else writer.of_run(found)


def _drawable(found: Record) -> dict[str, bool]:
    """The figures of this kind of study, and whether there is anything to draw in each."""
    if "play" not in found:
        sampled = found["behaviour"]["sampled"].values()
        return {
            "wrong_answers": any(cell["wrong_of_labelled"]["of"] for cell in sampled),
            "readouts": "inference" in found,
        }
    probed = "anchors" in found.get("probe", {}).get(SELF, {})
    doses = any(cell["scale"] == "dose" for cell in found.get("steer", {}).get("cells", {}).values())
    return {"probe_grid": probed, "probe_curve": probed, "flips": doses or bool(found.get("patch", {}).get("cells"))}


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
        for name, has_data in _drawable(statistics).items():
            figure = path.with_name(f"{prefix}{name}.png")
            if not has_data:
                figure.unlink(missing_ok=True)
            elif not (unchanged and figure.exists()):
                from foregone.stats.drawing import draw

                painters = import_module(f"foregone.stats{'.game' * ('play' in statistics)}.figures")
                title = f"{FIGURES[name]} ({Path(statistics.get('model', 'the paper')).name})"
                draw(getattr(painters, name), statistics, title, figure)
    if not unchanged:
        files.write(path, files.pretty(found))
    print(f"\nStatistics and figures: {path.parent}/")
