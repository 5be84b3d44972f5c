"""Putting the page together."""

import base64
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader

from foregone.errors import UserError
from foregone.report.comparison import compared
from foregone.report.figures import draw
from foregone.report.spreadsheets import rows_of, write_csv
from foregone.runs import files
from foregone.runs.directory import Directory
from foregone.runs.question_files.reading import taken
from foregone.summary import RunSummary
from foregone.wording import Table, about, table

REPORT = "report.html"


def write_report(runs: Sequence[tuple[Directory, RunSummary]], out: Path) -> None:
    """Figures and tables go in a folder beside the page, named as it is."""
    if out.suffix.lower() != ".html":
        raise UserError(f"--out {out}: the report's name must end in .html.")
    folder, names = out.with_name(f"{out.stem}_files"), [run.folder.resolve().name for run, _ in runs]
    names = [f"{name} ({n})" if names.count(name) > 1 else name for n, name in enumerate(names, 1)]
    written: list[Path] = []
    articles = [
        _article(run, summary, name, folder / _slug(name) if len(runs) > 1 else folder, written)
        for (run, summary), name in zip(runs, names, strict=True)
    ]
    comparison = list(compared(names, [summary for _, summary in runs])) if len(runs) > 1 else []
    _save_tables(comparison, folder, written)
    loader = PackageLoader("foregone.report")
    templates = Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    templates.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    templates.tests["table"] = lambda block: isinstance(block, Table)
    files.write(out, templates.get_template("report.html").render(runs=articles, comparison=comparison))
    # An earlier report's files would pass for this one's. Only those that it listed are removed.
    index, now = folder / "index.json", [path.relative_to(folder).as_posix() for path in written]
    stale = set(files.read_json(index)["files"] if index.exists() else ()) - set(now)
    for path in (path for path in list(folder.rglob("*")) if path.relative_to(folder).as_posix() in stale):
        path.unlink()
    files.write(index, files.pretty({"files": now}))
    print(f"Report: {out}\nIts figures and tables: {folder}/")


def _article(run: Directory, summary: RunSummary, name: str, folder: Path, written: list[Path]) -> dict[str, object]:
    results, listing = summary.results, summary.listing
    sections = results.sections | summary.methods
    sections |= {"What was excluded": results.excluded, "Settings": list(_settings(run))}
    folder.mkdir(parents=True, exist_ok=True)
    figures = []
    for figure in results.figures:
        written += (paths := [folder / f"{figure.name}.{suffix}" for suffix in ("png", "pdf")])
        draw(figure, summary.byline, *paths)
        figures.append({"title": figure.title, "png": base64.b64encode(paths[0].read_bytes()).decode()})
    _save_tables([*results.remarks, *(block for blocks in sections.values() for block in blocks)], folder, written)
    for frame, rows in listing.frames().items():
        if rows:
            written.append(folder / f"{frame}.csv")
            write_csv(written[-1], rows)
    return {
        "name": name,
        "model": summary.model,
        "title": summary.title,
        "headline": [about(topic, text) for topic, text in results.headline.items()],
        "findings": results.remarks,
        "figures": figures,
        "sections": list(sections.items()),
        "records": listing.title,
        "data": {"facets": listing.facets, "items": list(listing.items())},
    }


def _save_tables(blocks: Sequence[str], folder: Path, written: list[Path]) -> None:
    for block in blocks:
        if isinstance(block, Table) and block.rows:
            written.append(folder / f"table_{_slug(block.caption)}.csv")
            write_csv(written[-1], rows_of(block))


def _slug(text: str) -> str:
    return re.sub(r"\W+", "_", text.replace("'", "")).strip("_").lower()


def _settings(run: Directory) -> Iterator[str]:
    yield f"The study {run.study.name}, with the preset {run.preset}."
    if source := getattr(run.study, "source", None):
        yield f"Its file has {source['questions']:,} questions. Columns: {taken(source['columns'])}."
        if source["shuffle_seed"] is not None:
            yield f"The choices were shuffled with seed {source['shuffle_seed']}."
    rows = [
        [stage, name, " ".join(map(str, value)) if isinstance(value, list) else value]
        for stage, entry in run.stages.items()
        for name, value in (
            entry.get("settings", {})
            | {"revision": entry.get("revision"), "served as": (entry.get("served") or {}).get("name")}
            | entry.get("environment", {})
        ).items()
        if value not in (None, [])
    ]
    yield table(["stage", "setting", "value"], rows, "Settings and versions")
