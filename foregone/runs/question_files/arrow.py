"""Parquet files, and the data sets of the `datasets` library."""

from pathlib import Path
from typing import Any

from foregone.errors import UserError
from foregone.runs.question_files.layout import Layout
from foregone.runs.question_files.tables import Table, chosen_split, numbered_places


def read_parquet(path: Path, layout: Layout) -> Table:
    import pyarrow.parquet

    try:
        arrow = pyarrow.parquet.ParquetFile(path).read()
    except (OSError, pyarrow.ArrowException) as error:
        raise UserError(f"Cannot read {path} as Parquet: {error}") from error
    places = numbered_places(path, "row", len(arrow))
    return Table(path, places, arrow.column_names, lambda name: arrow[name].to_pylist())


def read_data_set(source: Path, layout: Layout) -> Table:
    """A hub name, a copy of a hub repository, or a folder from `save_to_disk`."""
    try:
        import datasets
    except ImportError as error:
        raise UserError(f"{source} is read by the datasets library. Install it: pip install datasets") from error
    saved = any((source / name).is_file() for name in ("state.json", "dataset_dict.json"))
    try:
        data = datasets.load_from_disk(source) if saved else datasets.load_dataset(source.as_posix(), layout.subset)
    except Exception as error:  # It raises the errors of the network, the hub and every file format.
        mend = " Give --subset with one of them." if "config" in str(error).lower() else ""
        kind = "a folder of questions" if source.is_dir() else "a hub data set, and there is no such file"
        raise UserError(f"Cannot load {source} as {kind}: {str(error).rstrip('.')}.{mend}") from error
    split = chosen_split(source, data, layout) if isinstance(data, dict) else ""
    data = data[split] if split else data

    def read(heading: str) -> list[Any]:
        cells = data.with_format("arrow")[:][heading].to_pylist()
        if isinstance(classes := data.features[heading], datasets.ClassLabel):
            return [None if cell in (None, -1) else classes.names[cell] for cell in cells]
        return cells

    places = numbered_places(source, f"{split} row" if split else "row", len(data))
    return Table(source, places, data.column_names, read, split)
