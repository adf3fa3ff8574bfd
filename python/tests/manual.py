"""Reads README.md and the pages under docs/: their code blocks, links and headings."""

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

_FENCED = re.compile(r"^[ >]*(```+|~~~+)([^\n]*)\n(.*?)^[ >]*\1$", re.MULTILINE | re.DOTALL)


@dataclass
class Block:
    place: str
    language: str
    text: str


def blocks():
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        for found in _FENCED.finditer(text):
            line = text.count("\n", 0, found.start()) + 1
            yield Block(f"{page.name}:{line}", found[2], textwrap.dedent(found[3]))


def links(page):
    """The targets of its relative links."""
    prose = re.sub(r"`[^`\n]*`", "", _prose(page))
    targets = re.findall(r"\]\(([^)\s]+)\)", prose) + re.findall(r"(?m)^\[[^]]+\]: (\S+)", prose)
    return [target for target in targets if not re.match(r"\w+:", target)]


def anchors(page):
    """The names that GitHub gives its headings."""
    headings = re.findall(r"(?m)^#+ (.*)", _prose(page))
    names = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    return {f"{name}-{seen}" if (seen := names[:at].count(name)) else name for at, name in enumerate(names)}


def _prose(page):
    return _FENCED.sub("", page.read_text(encoding="utf-8"))
