"""Drawing a figure to files."""

from io import BytesIO
from pathlib import Path
from typing import Any
from warnings import catch_warnings

from foregone.runs.files import write
from foregone.summary import Figure


def draw(figure: Figure, byline: str, *paths: Path) -> None:
    import matplotlib.figure  # Here, so that a reviewer's rerun needs no plotting library.

    # A user's option or condition may hold a dollar sign, which is not mathematics.
    style: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "font.size": 9}
    # The default font lacks some scripts, which is no reason to fill the terminal with warnings.
    with catch_warnings(action="ignore", category=UserWarning), matplotlib.rc_context(style):
        canvas = matplotlib.figure.Figure(figsize=(8, 3.8), layout="constrained")
        figure.paint(canvas)
        canvas.suptitle(f"{figure.title} {byline}", fontweight="bold")
        for path in paths:
            image, undated = BytesIO(), {"Software" if path.suffix == ".png" else "CreationDate": None}
            canvas.savefig(image, format=path.suffix[1:], dpi=130, metadata=undated)
            write(path, image.getvalue())
