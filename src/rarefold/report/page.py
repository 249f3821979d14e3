"""Rendering the HTML templates. Every value is escaped, so names and labels stay text."""

from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from rarefold import __version__
from rarefold._core.errors import counted
from rarefold._core.files import write_text


def cell(value: Any) -> str:
    """Return a value as text for a table: three decimals for a float, and a dash if missing."""
    if not isinstance(value, str) and pd.isna(value):
        return "–"
    return f"{value:.3f}" if isinstance(value, float) else str(value)


def amount(value: float) -> str:
    """Return a number in the user's unit, with three digits or else all of its whole part.

    >>> amount(1234567.8), amount(0.012345)
    ('1,234,568', '0.0123')
    """
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def per_hundred(share: float) -> str:
    """Return a fraction as a percentage of about two digits, which reads 100 only if it is.

    >>> per_hundred(0.876), per_hundred(0.0123), per_hundred(0.0004), per_hundred(0.998)
    ('88', '1.2', '0.04', '99.8')
    """
    if 0.995 <= share < 1:
        return f"{min(100 * share, 99.9):.1f}"
    return f"{100 * share:.0f}" if share >= 0.1 else f"{100 * share:.2g}"


def one_in(share: float) -> str:
    """Return a small fraction as a reader would say it, to two digits.

    >>> one_in(0.00051)
    '1 in 2,000'
    """
    return f"1 in {float(f'{1 / share:.2g}'):,.0f}" if share else "none"


def write_page(path: Path, template: str, **values: Any) -> None:
    """Render the named template with these values, and write it to `path`."""
    write_text(path, _environment().get_template(template).render(version=__version__, **values))


@cache
def _environment() -> Environment:
    """Return the one Jinja environment, which compiles each template only once."""
    environment = Environment(
        loader=PackageLoader("rarefold.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "cell": cell,
        "amount": amount,
        "per_hundred": per_hundred,
        "one_in": one_in,
        "counted": counted,
        "count": "{:,}".format,
        "signed": "{:+.3f}".format,
    }
    return environment
