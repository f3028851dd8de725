"""Lays pictures out on contact sheets, so that many can be checked at a glance."""

from collections.abc import Iterable
from itertools import count, islice
from pathlib import Path

from PIL import Image

TILE_WIDTH = 440


def save_sheets(
    tiles: Iterable[Image.Image], folder: Path, prefix: str = "", columns: int = 3, rows: int = 3
) -> list[Path]:
    """Saves tiles that are TILE_WIDTH wide on as many numbered sheets as they need, and returns the sheets' paths."""
    folder.mkdir(parents=True, exist_ok=True)
    remaining = iter(tiles)
    paths = []
    for number in count(1):
        if not (page := list(islice(remaining, columns * rows))):
            break
        height = max(tile.height for tile in page)
        sheet = Image.new("RGB", (columns * TILE_WIDTH, -(-len(page) // columns) * height))
        for index, tile in enumerate(page):
            sheet.paste(tile, (index % columns * TILE_WIDTH, index // columns * height))
        paths.append(folder / f"{prefix}{number:02}.png")
        sheet.save(paths[-1], compress_level=1)
    return paths
