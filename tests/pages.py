"""The code blocks of the docs."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"
# The file that a block shows, if it says; its language; its text.
BLOCK = re.compile(r"(?:<!-- source: (\S+) -->\n)?^```(\w*)\n(.*?)^```$", re.S | re.M)


def blocks(page, language):
    return [code for _, own, code in BLOCK.findall(page.read_text()) if own == language]
