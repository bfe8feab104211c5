from pathlib import Path

import pytest
from support.documents import write_pdf

from retinue import Runtime

ROWS = [(f"part{n}", f"shade{n}", f"{n}.50") for n in range(150)]
HEADER = ("Item", "Colour", "Price")


async def added(name, query):
    async with Runtime() as runtime:
        collection = await runtime.knowledge("shop")
        return await collection.add([name]), await collection.search(query, 1)


def html(tag):
    lines = [f"<tr>{''.join(f'<{tag}>{cell}</{tag}>' for cell in HEADER)}</tr>"]
    lines += [f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in ROWS]
    return f"<h1>Stock</h1><table>{''.join(lines)}</table>"


def markdown(edge):
    rows = (HEADER, ("---", ":-:", "--:"), *ROWS)
    return "# Stock\n\n" + "\n".join(f"{edge}{' | '.join(row)}{edge}" for row in rows)


def by_column(rows):
    return [(72 + 150 * c, 720 - 14 * r, row[c]) for c in range(3) for r, row in enumerate(rows)]


def cells(text):
    return [tuple(line.replace("|", " ").split()) for line in text.splitlines()]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.md", markdown("|")),
        ("a.md", markdown("")),
        ("a.html", html("th")),
        ("a.html", html("td")),
    ],
    ids=["markdown", "no-edges", "html", "no-th"],
)
async def test_a_late_row_of_a_table_comes_with_its_heading_and_header(name, text):
    Path(name).write_text(text)
    _, [passage] = await added(name, "part140")
    assert cells(passage.text)[:2] == [("Stock",), HEADER] and ROWS[140] in cells(passage.text)


@pytest.mark.parametrize("ruled", [True, False])
async def test_a_pdfs_table_is_read_by_row_and_keeps_its_header_on_the_next_page(ruled):
    boxes = [(68 + 150 * c, 716 - 14 * r, 150, 14) for c in range(3) for r in range(20)]
    pages = by_column([HEADER, *ROWS[:19]]), by_column(ROWS[19:39])
    write_pdf(Path("a.pdf"), *pages, boxes=boxes * ruled)
    _, [passage] = await added("a.pdf", "part30")
    assert passage.place == "page 2" and cells(passage.text)[0] == HEADER
    assert cells(passage.text)[2:] == ROWS[19:39]


async def test_rows_that_share_one_ruled_box_are_kept_apart():
    boxes = [(68 + 150 * c, y, 150, high) for c in range(3) for y, high in ((716, 14), (646, 70))]
    write_pdf(Path("a.pdf"), by_column([HEADER, *ROWS[:5]]), boxes=boxes)
    _, [passage] = await added("a.pdf", "part3")
    assert cells(passage.text)[0] == HEADER and cells(passage.text)[2:] == ROWS[:5]


async def test_columns_are_read_one_after_the_other_and_a_page_without_text_is_reported():
    line = "the quick brown fox jumps over the lazy dog and"
    across = [
        (60 + 260 * c, 720 - 12 * r, f"{'LR'[c]}{r} {line}") for r in range(30) for c in (0, 1)
    ]
    write_pdf(Path("a.pdf"), across, [], "The end.")
    report, [passage] = await added("a.pdf", "L3")
    assert f"L3 {line} L4" in " ".join(passage.text.split())
    assert len(report.added) == 1 and "a.pdf: no text on page 2." in report.warnings[0]


@pytest.mark.parametrize(
    ("page", "kept", "cause"), [("Text.", 300, "cut short"), ([], None, "OCR")]
)
async def test_a_pdf_that_gives_nothing_is_refused_with_the_true_cause(page, kept, cause):
    write_pdf(path := Path("a.pdf"), page)
    path.write_bytes(path.read_bytes()[:kept])
    report, _ = await added("a.pdf", "text")
    assert cause in report.errors[0] and ("OCR" in report.errors[0]) == (cause == "OCR")


@pytest.mark.parametrize("layout", ["{}", "<table><tr><td>Menu</td><td>{}</td></tr></table>"])
async def test_merged_cells_titles_and_a_header_of_two_rows(layout):
    head = (
        "<tr><td colspan=4>Prices</td></tr><tr><th rowspan=2>Group</th><th colspan=3>Our</th></tr>"
    )
    rows = [
        f"<tr>{f'<td rowspan=50>g{n}</td>' * (n % 50 == 0)}<td>{'</td><td>'.join(row)}</td></tr>"
        for n, row in enumerate(ROWS)
    ]
    table = f"<table>{head}<tr><th>{'</th><th>'.join(HEADER)}</th></tr>{''.join(rows)}</table>"
    Path("a.html").write_text(layout.format(table))
    _, (found,) = await added("a.html", "shade140")
    assert "| Group | Our Item | Our Colour | Our Price |" in found.text
    assert ("g100", *ROWS[140]) in cells(found.text)
