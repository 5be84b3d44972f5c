"""What all figures share."""

from collections.abc import Callable, Sequence
from io import BytesIO
from pathlib import Path
from typing import Any
from warnings import catch_warnings

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from foregone.records.files import Record, write

COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"]


def draw(painter: Callable[[Figure, Record], None], found: Record, title: str, paths: Sequence[Path]) -> None:
    stamp = "" if found.get("labels", {}).get("validated", True) else " (UNVALIDATED)"
    # A user's option or condition may hold a dollar sign, which is not mathematics.
    # The default font lacks some scripts, which is no reason to fill the terminal with warnings.
    with (
        catch_warnings(action="ignore", category=UserWarning),
        rc_context({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "font.size": 9}),
    ):
        figure = Figure(figsize=(8, 3.8), layout="constrained")
        painter(figure, found)
        figure.suptitle(f"{title}{stamp}", fontweight="bold")
        for path in paths:
            image, undated = BytesIO(), {"Software" if path.suffix == ".png" else "CreationDate": None}
            figure.savefig(image, format=path.suffix[1:], dpi=130, metadata=undated)
            write(path, image.getvalue())


def points(axes: Any, places: Sequence[float], rates: Sequence[Record], **style: Any) -> None:
    shown = [(x, rate) for x, rate in zip(places, rates, strict=True) if rate["of"]]
    errors = [[abs(rate["interval"][side] - rate["share"]) for _, rate in shown] for side in (0, 1)]
    axes.errorbar(
        [x for x, _ in shown], [rate["share"] for _, rate in shown], errors, marker="o", elinewidth=0.8, **style
    )
    axes.set_ylim(-0.04, 1.04)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
