"""Write `api.md` from the docstrings of the public names: python docs/build_api.py"""

import inspect
import re
import textwrap
from pathlib import Path
from typing import Any

from numpydoc.docscrape import NumpyDocString

import rarefold
from rarefold.model.estimator import RareEstimator

PAGE, WIDTH = Path(__file__).with_name("api.md"), 100
INTRODUCTION = """\
# API reference

Every name here is imported from `rarefold`. The estimators also have the usual methods of
scikit-learn and imbalanced-learn. `python docs/build_api.py` writes this page from the docstrings.
"""
LISTS = ("Parameters", "Returns", "Raises", "Attributes")
METHODS = (
    *("fit", "partial_fit", "predict", "predict_proba", "decision_function", "score_samples"),
    *("replay", "outcomes", "transform", "explain", "equation", "is_unusual", "score", "save"),
    *("is_unknown", "unknown_scores", "find_sources", "predict_quantiles", "predict_exceedance"),
)


def wrapped(text: str, first: str = "", later: str = "") -> str:
    plain = re.sub(r" ?\[\d\]_", "", " ".join(text.split())).replace("``", "`")
    indents = {"initial_indent": first, "subsequent_indent": later}
    return textwrap.fill(plain, WIDTH, break_on_hyphens=False, break_long_words=False, **indents)


def call(name: str, work: Any) -> str:
    """The signature without `self` and the annotations."""
    parameters = inspect.signature(work).parameters.values()
    bare = [one.replace(annotation=one.empty) for one in parameters if one.name != "self"]
    return f"{name}{inspect.Signature(bare)}"


def own_methods(kind: type) -> dict[str, Any]:
    """Those of `METHODS` that the class itself documents."""
    own = {**vars(RareEstimator), **vars(kind)} if issubclass(kind, RareEstimator) else vars(kind)
    found = {name: own.get(name) for name in METHODS}
    return {name: method for name, method in found.items() if method and method.__doc__}


def described(thing: Any) -> list[str]:
    doc = NumpyDocString(inspect.getdoc(thing) or "")
    prose = "\n".join([*doc["Summary"], "", *doc["Extended Summary"], "", *doc["Notes"]])
    blocks = [wrapped(paragraph) for paragraph in prose.split("\n\n") if paragraph.strip()]
    for title in filter(doc.get, LISTS):
        items = []
        for name, kind, lines in doc[title]:
            head = f"`{name}` ({kind})" if name and kind else f"`{name or kind}`"
            items.append(wrapped(f"{head}: {' '.join(lines)}", "- ", "  "))
        blocks += [f"**{title}**", "\n".join(items)]
    if doc["Examples"]:
        blocks.append("\n".join(["```pycon", *doc["Examples"], "```"]))
    return blocks


def section(name: str) -> list[str]:
    thing, blocks = getattr(rarefold, name), [f"## {name}"]
    if not (inspect.isclass(thing) and issubclass(thing, Exception)):
        blocks.append(f"```text\n{wrapped(call(name, thing), later='    ')}\n```")
    blocks += described(thing)
    for title, method in own_methods(thing).items() if inspect.isclass(thing) else ():
        blocks += [f"### `{call(title, method)}`", *described(method)]
    return blocks


def page() -> str:
    names = sorted(rarefold.__all__, key=lambda name: (name != "RareClassifier", name.lower()))
    links = wrapped(", ".join(f"[{name}](#{name.lower()})" for name in names))
    sections = (block for name in names for block in section(name))
    return "\n\n".join([INTRODUCTION.strip(), links, *sections]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
