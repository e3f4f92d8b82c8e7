"""A spreadsheet's sheet becomes a CSV file, to be read like any other."""

import csv
from functools import partial
from pathlib import Path

from hydrotest.errors import did_you_mean
from hydrotest.tables.faults import FileError


def sheet_as_csv(path: Path, sheet: str, copy: Path) -> list[bool]:
    """Returns whether each column has only text cells. Each row keeps its number.

    With no `sheet`, just one may hold anything.
    """
    try:
        import python_calamine as calamine
    except ImportError:
        raise FileError(
            "reading a workbook needs python-calamine",
            hint="Install it with `pip install 'hydrotest[excel]'`.",
        ) from None
    try:
        with calamine.CalamineWorkbook.from_path(path) as book:
            names = book.sheet_names
            load = partial(book.get_sheet_by_name, load_merged_cells=False)
            if not sheet and len(names) > 1:
                names = [name for name in names if load(name).end] or names[:1]
            rows = load(_choose(names, sheet, path)).to_python(False)
    except calamine.CalamineError as error:
        raise FileError(f"cannot read the workbook: {error}") from None
    with copy.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows(map(_text, row) for row in rows)
    return [all(isinstance(cell, str) for cell in cells) for cells in zip(*rows, strict=True)]


def _choose(names: list[str], sheet: str, path: Path) -> str:
    listed = f"Its sheets are {', '.join(names)}."
    if not sheet and len(names) > 1:
        raise FileError(
            "the workbook has several sheets",
            hint=f"{listed} Name one: {path.name}#{names[0]}",
            seed_hint=f"{listed} A seed's workbook holds just one.",
        )
    for name in names:
        if not sheet or name.lower() == sheet.lower():
            return name
    raise FileError(f'there is no sheet "{sheet}"', hint=did_you_mean(sheet, names) or listed)


def _text(cell: object) -> str:
    if isinstance(cell, bool):
        return str(cell).lower()
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)
