"""The manual's pages, and the blocks of code in them."""

import re
import shlex

from helpers import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "benchmarks/README.md"]
PAGES += sorted(ROOT.glob("docs/*.md"))


def blocks(page):
    """The language and the text of each block that names a language."""
    return re.findall(r"(?ms)^```(sh|python|yaml|json)\n(.*?)^```", page.read_text())


def commands(block):
    return [words for line in block.splitlines() if (words := shlex.split(line, comments=True))]


def from_manual(start, address=""):
    """The words of the command that starts so, with this address for a Dask scheduler's."""
    scripts = [block for page in PAGES for language, block in blocks(page) if language == "sh"]
    (words,) = (one for one in commands("".join(scripts)) if " ".join(one).startswith(start))
    return [address if word.startswith("tcp://") else word for word in words if word != "&"]
