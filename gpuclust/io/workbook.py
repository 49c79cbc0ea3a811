"""A sheet of an xlsx workbook as CSV, so that both are read by the same rules."""

import csv
import io
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

_COVER_ROWS = 5  # a sheet as short as this is passed over for a longer one


def sheet_as_csv(path: Path, asked: str | None) -> tuple[bytes, list[str]]:
    """The sheet, or else the first visible one with a table, in UTF-8; and notes for the user."""
    try:
        with CalamineWorkbook.from_path(path) as book:
            sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
            visible = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
            named = [sheet.name for sheet in sheets if sheet.name.casefold() == (asked or "").casefold()]
            if asked and not named:
                listed = ", ".join(repr(sheet.name) for sheet in sheets)
                raise ValueError(f"{path.name} has no sheet {asked!r}. Its sheets are {listed}.")
            best = None
            for name in named or visible:
                sheet = book.get_sheet_by_name(name, load_merged_cells=False)
                if best is None or sheet.height > best.height:
                    best = sheet
                if sheet.height > _COVER_ROWS:
                    break
            if best is None:
                raise ValueError(f"{path.name} holds no table.")
            name = best.name
            rows = best.to_python(preserve_errors=True)
    except CalamineError as error:
        raise ValueError(f"{path.name} cannot be read as a workbook: {error}") from None
    text = io.StringIO(newline="")
    csv.writer(text).writerows(map(_text, row) for row in rows)
    others = ", ".join(repr(other) for other in visible if other != name)
    notes = [f"Read sheet {name!r}. Pass --sheet for {others}."] if others and not asked else []
    return text.getvalue().encode(), notes


def _text(cell: Any) -> str:
    if isinstance(cell, float):  # as all of a workbook's numbers are
        return repr(cell).removesuffix(".0")
    return cell.value if isinstance(cell, CellError) else str(cell)
