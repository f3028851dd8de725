"""The web page's files. The HTML report embeds the same viewer."""

from pathlib import Path

FOLDER = Path(__file__).with_name("files")
