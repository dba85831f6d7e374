"""Markdown tables. A figure that was not measured is an empty cell."""

from collections.abc import Iterable, Sequence


def row(*cells: object) -> None:
    texts = (f"{cell:.2f}" if isinstance(cell, float) else "" if cell is None else str(cell) for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    print("|---" + "|--:" * (len(cells) - 1) + "|")


def table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]], note: str = "") -> None:
    """Prints nothing if there are no rows."""
    if listed := list(rows):
        print(f"\n## {title}" + (f"\n\n{note}" if note else ""))
        heading(*columns)
        for cells in listed:
            row(*cells)


def shown(figure: float | None, form: str, unit: str = "") -> str:
    return "" if figure is None else f"{figure:{form}}{unit}"


def mib(count: float | None) -> str:
    return shown(count and count / 2**20, ",.0f")
