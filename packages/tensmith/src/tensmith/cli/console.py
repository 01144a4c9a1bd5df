"""Where the command prints. Names come from users' models, so nothing is read as markup."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table

stdout = Console(markup=False, emoji=False, highlight=False)
stderr = Console(markup=False, emoji=False, highlight=False, stderr=True)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Prints a table. A heading that starts with ">" aligns its column to the right."""
    columns = (
        Column(heading.removeprefix(">"), justify="right", no_wrap=True)
        if heading.startswith(">")
        else Column(heading, overflow="fold")
        for heading in headings
    )
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    if not stdout.is_terminal:  # Keep each row on one line, for grep.
        stdout.width = sys.maxsize
    stdout.print(table)
