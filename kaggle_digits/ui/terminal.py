"""Renders pages on stdout and stderr. Markup is disabled, so users' text is literal."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.padding import Padding
from rich.segment import Segments
from rich.table import Table
from rich.text import Text

from kaggle_digits.arrays import Floats, Images
from kaggle_digits.ui.blocks import (
    Block,
    ImageBlock,
    TableBlock,
    TextBlock,
    escape_control_characters,
)

BRAILLE_DOTS = np.array([[1, 8], [2, 16], [4, 32], [64, 128]])
DITHER = np.array([[72, 136], [168, 104], [88, 152], [184, 120]])  # ordered dithering thresholds
SHADES = np.array(list(" .+#"))

stdout_console = Console(markup=False, emoji=False, highlight=False)
stderr_console = Console(markup=False, emoji=False, highlight=False, stderr=True)


def draw_page(page: Iterable[Block], console: Console = stdout_console) -> None:
    for block in page:
        if isinstance(block, TextBlock):
            unwrapped = block.verbatim or not console.is_terminal  # or else wrapped at spaces
            console.print(
                escape_control_characters(block.text), style=block.style, soft_wrap=unwrapped
            )
        elif isinstance(block, TableBlock):
            _draw_table(block, console)
        else:
            console.print(_build_image_row(block, console))


def print_line(text: str, style: str = "", console: Console = stdout_console) -> None:
    draw_page([TextBlock(text, style)], console)


def print_error(error: Exception) -> None:
    print_line(str(error).replace(f"{Path.cwd()}{os.sep}", ""), "red", stderr_console)


def _draw_table(block: TableBlock, console: Console) -> None:
    rows = [list(map(escape_control_characters, row)) for row in block.rows]
    headers = list(map(escape_control_characters, block.headers))
    notes = list(map(escape_control_characters, block.notes))
    cells = zip(
        [max(header.lstrip(">").split("\n"), key=len) for header in headers], *rows, strict=True
    )
    widths = [max(map(cell_len, column)) + 1 for column in cells]
    spare = console.width - sum(widths) - len(widths)
    if block.narrow_fallback and sum(widths) - 1 > console.width:
        draw_page(block.narrow_fallback, console)
    elif not any(notes):
        console.print(_build_table(headers, rows, tight=spare < 0))
    elif max(map(cell_len, notes)) <= spare:
        console.print(
            _build_table(
                [*headers, "Parameters"],
                [[*row, note] for row, note in zip(rows, notes, strict=True)],
            )
        )
    else:
        lines = console.render_lines(
            _build_table(headers, rows, tight=spare < 0), pad=False, new_lines=True
        )
        texts = (
            "".join(segment.text for segment in line)[: widths[0] - 1].strip() for line in lines
        )
        starts = [
            index for index, text in enumerate(texts) if text.isdecimal()
        ]  # rows begin with a rank
        for start, end, note in zip([0, *starts[1:]], [*starts[1:], None], notes, strict=True):
            console.print(
                Segments(segment for line in lines[start:end] for segment in line), end=""
            )
            if note:
                console.print(Padding(Text(note, "dim"), (0, 0, 0, widths[0] + 1), expand=False))


def _build_table(headers: list[str], rows: list[list[str]], tight: bool = False) -> Table:
    table = Table(
        box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, int(not tight))
    )
    for header in headers:
        right = header.startswith(">")
        justify: Any = "right" if right else "left"
        table.add_column(header.removeprefix(">"), justify=justify, no_wrap=right, overflow="fold")
    for row in rows:
        table.add_row(*row)
    return table


def render_image(image: Images | Floats, ascii_only: bool = False) -> Text:
    """Render an image as Braille dots, 2x4 per character, which keeps its aspect ratio."""
    step, zoom = 1 + max(image.shape[:2]) // 48, max(24 // max(image.shape[:2]), 1)
    grey = image[::step, ::step].mean(axis=2).repeat(zoom, axis=0).repeat(zoom, axis=1)
    grey = np.pad(grey, [(0, -len(grey) % 4), (0, -grey.shape[1] % 2)])
    blocks = grey.reshape(len(grey) // 4, 4, -1, 2).transpose(0, 2, 1, 3)
    if ascii_only:
        return Text(
            "\n".join(map("".join, SHADES[np.digitize(blocks.mean(axis=(2, 3)), [24, 72, 140])]))
        )
    codes = 0x2800 + ((blocks > DITHER) * BRAILLE_DOTS).sum(axis=(2, 3))
    return Text("\n".join("".join(map(chr, line)) for line in codes))


def _build_image_row(images: ImageBlock, console: Console) -> Table:
    """Lay out as many images as fit side by side."""
    rendered = [render_image(image, console.options.ascii_only) for _, image in images.captioned]
    width = max(len(rendered[0].plain.partition("\n")[0]), 12)
    count = max((console.width + 1) // (width + 1), 1)
    grid = Table.grid(padding=(0, 1))
    for _ in rendered[:count]:
        grid.add_column(width=width, justify="center", overflow="fold")
    grid.add_row(*rendered[:count])
    grid.add_row(
        *(
            Text(escape_control_characters(caption), "dim")
            for caption, _ in images.captioned[:count]
        )
    )
    return grid
