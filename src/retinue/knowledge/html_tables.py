"""Making each table of a page a plain grid with one header row, as Markdown can hold it."""

from typing import Any

from bs4 import BeautifulSoup

from retinue.errors import Refused

MOST_CELLS = 5_000_000
"""Of one table, with merged cells counted in each place that they cover."""


def with_plain_tables(html: bytes | str) -> bytes:
    page = BeautifulSoup(html, "lxml")
    for table in page.find_all("table"):
        rows = [row for row in table.find_all("tr") if row.find_parent("table") is table]
        if table.find("table"):  # it only lays the page out
            for part in (table, *rows, *(cell for row in rows for cell in _cells(row))):
                part.name = "div"
        elif table.select_one("[rowspan], [colspan]") or _header_rows(rows) > 1:
            _rebuild(page, table, rows)
    return page.encode("utf-8")


def _cells(row: Any) -> list[Any]:
    return list(row.find_all(["td", "th"], recursive=False))


def _header_rows(rows: list[Any]) -> int:
    data = (
        count
        for count, row in enumerate(rows)
        if row.parent.name != "thead" and any(cell.name == "td" for cell in _cells(row))
    )
    return next(data, 1)


def _span(cell: Any, name: str) -> int:
    given = str(cell.get(name, "")).strip()
    return max(1, int(given)) if given.isdecimal() and len(given) < 6 else 1


def _grid(rows: list[Any]) -> list[list[str]]:
    """A merged cell's text is in every place that it covers."""
    places: list[dict[int, str]] = [{} for _ in rows]
    count = 0
    for number, row in enumerate(rows):
        column = 0
        for cell in _cells(row):
            while column in places[number]:
                column += 1
            width, text = _span(cell, "colspan"), cell.get_text(" ", strip=True)
            covered = places[number : number + _span(cell, "rowspan")]
            if (count := count + width * len(covered)) > MOST_CELLS:
                raise Refused(f"a table has more than {MOST_CELLS:,} cells.")
            for below in covered:
                below.update(dict.fromkeys(range(column, column + width), text))
            column += width
    return [[row.get(place, "") for place in range(max(row, default=-1) + 1)] for row in places]


def _rebuild(page: Any, table: Any, rows: list[Any]) -> None:
    grid, caption = _grid(rows), table.find("caption")
    titles = [caption.get_text(" ", strip=True)] if caption else []
    while len(rows) > 1 and len(_cells(rows[0])) == 1 and len(grid[0]) > 1:
        titles.append(grid.pop(0)[0])
        rows = rows[1:]
    depth = max(1, _header_rows(rows))
    header = [
        " ".join(dict.fromkeys(row[column] for row in grid[:depth] if column < len(row)))
        for column in range(max(map(len, grid), default=0))
    ]
    for title in titles:
        table.insert_before(page.new_tag("p", string=title))
    table.clear()
    for kind, texts in (("th", header), *(("td", row) for row in grid[depth:])):
        row = page.new_tag("tr")
        row.extend([page.new_tag(kind, string=text) for text in texts])
        table.append(row)
