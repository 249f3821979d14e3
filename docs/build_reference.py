"""Write `reference.md` from the parser, the template and the docstrings.

python docs/build_reference.py
"""

import inspect
import re
from argparse import SUPPRESS, Action, ArgumentParser, _SubParsersAction
from collections.abc import Iterable, Iterator
from pathlib import Path

import rarefold
from rarefold.cli.arguments import COMMANDS, build_parser
from rarefold.project.upgrade import TEMPLATE
from rarefold.schema.data_keys import ReadingKeys, RoleKeys, keys_of

PAGE = Path(__file__).with_name("reference.md")
INTRODUCTION = """\
# Reference

[Commands](#commands), [keys](#keys) and [Python](#python). `python docs/build_reference.py` writes
this page from the code."""
ABOUT_COMMANDS = """\
## Commands

`init` and `inspect` also take the flags of the [`data` keys](#keys). `predict`, `evaluate` and
`update` take those that are marked †, for a file that differs from the training table."""
ABOUT_KEYS = """\
## Keys

These are the keys of `params.yaml`, with the values that `init` writes. In Python they go in
`settings`, as `{"data.drop": ["bill"]}`, and those on reading are keywords of `read_table`."""
ABOUT_PYTHON = """\
## Python

Import each name from `rarefold`. `help(NAME)` has its parameters, results and an example."""
DATA_KEYS = {name: info for name, info, _ in keys_of(RoleKeys, ReadingKeys)}


def table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = (" | ".join(cell.replace("|", "\\|") for cell in row) for row in [header, *rows])
    first, *others = (f"| {line} |".replace("|  |", "| |") for line in lines)
    return "\n".join([first, "|---" * len(header) + "|", *others])


def commands(parser: ArgumentParser, prefix: str = "") -> Iterator[tuple[str, ArgumentParser]]:
    """Yield each command that takes no further one, such as `journal backup`."""
    choices = [one.choices for one in parser._actions if isinstance(one, _SubParsersAction)]
    if not choices:
        yield prefix.strip(), parser
    for name, command in choices[0].items() if choices else ():
        yield from commands(command, f"{prefix} {name}")


def spelling(action: Action) -> str:
    value = action.metavar or "|".join(action.choices or [action.dest.upper()])
    value = f"[{value}]" if action.nargs == "?" else value
    return " ".join([*action.option_strings[-1:], *([] if action.nargs == 0 else [str(value)])])


def is_data_flag(name: str, action: Action) -> bool:
    info = DATA_KEYS.get({"sentinel": "sentinels"}.get(action.dest, action.dest))
    return bool(info and (info.per_file or name in ("init", "inspect")))


def command_tables() -> list[str]:
    order = [name for group in COMMANDS.values() for name in group]
    listed = [one for one in commands(build_parser()) if one[0].split()[0] in order]
    summaries, takers = [], {}
    for name, command in sorted(listed, key=lambda one: order.index(one[0].split()[0])):
        actions = [one for one in command._actions[1:] if one.help != SUPPRESS]
        words = [spelling(one) for one in actions if not one.option_strings]
        summary = command.description.rstrip(".")
        summaries.append([f"`{' '.join([name, *words])}`", summary[0].upper() + summary[1:]])
        for one in actions:
            if one.option_strings and not is_data_flag(name, one):
                takers.setdefault((spelling(one), one.help), {})[name.split()[0]] = None
    flags = ([f"`{flag}`", ", ".join(names), text] for (flag, text), names in takers.items())
    return [table(["Command", "Does"], summaries), table(["Flag", "Of", "Meaning"], flags)]


def keys() -> Iterator[list[str]]:
    """Yield each key of the template with its value, its flag and its comments."""
    init = dict(commands(build_parser()))["init"]
    flags = {one.dest: one.option_strings[0] for one in init._actions if one.option_strings}
    flags |= {"path": "--data", "sentinels": "--sentinel"}
    path: list[str] = []
    above = ""
    for line in (TEMPLATE / "params.yaml").read_text(encoding="utf-8").splitlines()[1:]:
        if line.strip().startswith("#"):
            above += line.strip(" #") + " "
        elif entry := re.fullmatch(r"( *)([\w-]+): ?(.*?)(?: *# (.*))?", line):
            indent, name, value, comment = entry.groups("")
            path[len(indent) // 2 :] = [name]
            flag = flags.get(name, "") if path[0] == "data" else ""
            mark = "†" if flag and name in DATA_KEYS and DATA_KEYS[name].per_file else ""
            meaning = f"{above.strip()} {comment.removeprefix('one of those above')}".strip()
            if value:
                key = f"`{'.'.join(path)}`" + (f", `{flag}`{mark}" if flag else "")
                yield [key, f"`{value}`", re.sub(r"([<*])", r"\\\1", meaning)]
            above = ""


def names() -> Iterator[list[str]]:
    for name in sorted(rarefold.__all__, key=str.lower):
        thing = getattr(rarefold, name)
        own = [
            f"`{method}`"
            for method, work in inspect.getmembers(thing, inspect.isfunction)
            if work.__module__.startswith("rarefold.") and not method.startswith("_")
        ]
        yield [f"`{name}`", inspect.getdoc(thing).splitlines()[0].rstrip("."), ", ".join(own)]


def page() -> str:
    parts = [INTRODUCTION, ABOUT_COMMANDS, *command_tables()]
    parts += [ABOUT_KEYS, table(["Key, and flag", "Value", "Meaning"], keys())]
    parts += [ABOUT_PYTHON, table(["Name", "Does", "Methods"], names())]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
