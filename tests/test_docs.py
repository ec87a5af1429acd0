"""Every relative link in the README, the changelog and the manual leads to a file and a heading."""

import re
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]


@cache
def nodes(page):
    return list(SyntaxTreeNode(MarkdownIt().enable("table").parse(page.read_text())).walk())


def anchors(page):
    """Returns the anchors of a page's headings, as GitHub makes them."""
    titles = (node.children[0].content for node in nodes(page) if node.type == "heading")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    """Yields each relative link of a page, with the file and the anchor that it names."""
    for node in nodes(page):
        if node.type in ("link", "image"):
            link = node.attrs["href" if node.type == "link" else "src"]
            if not (url := urlsplit(link)).scheme:
                yield link, (page.parent / url.path).resolve() if url.path else page, url.fragment


def test_every_link_resolves():
    broken = [
        f"{page.relative_to(ROOT)}: {link}"
        for page in PAGES
        for link, target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert not broken, "\n".join(broken)
