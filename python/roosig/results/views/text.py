"""The words in charts and tables: titles, units and names, and the translation of ROOT's TLatex to LaTeX."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from roosig.results.base import BaseRecord

# The commands of TLatex that LaTeX spells otherwise.
RENAMED = {"it": "mathit", "bf": "mathbf", "upoint": "cdot"}
MARKUP = re.compile(r"#[A-Za-z]|[_^]\{")
# A word's opening brackets, its formula up to the last command or brace, and the rest: "(#it{p}-value)".
PARTS = re.compile(r"([\[(]*)(.*(?:#[A-Za-z]+|\}))(.*)", re.DOTALL)
TOKEN = re.compile(r"#[A-Za-z]+|[A-Za-z]{2,}|\d[\d.]*|.", re.DOTALL)


def title_of(name: str, result: BaseRecord) -> str:
    return result.titles.get(name, name)


def point_label(point: Mapping[str, float | str], result: BaseRecord) -> str:
    """Write a signal point, or the values of other parameters, as in "m_{X} = 125 GeV, spin 2"."""
    return ", ".join(
        value
        if isinstance(value, str)
        else f"{title_of(name, result)} = {value:.6g} {result.units.get(name, '')}".strip()
        for name, value in point.items()
    )


def method_name(method: str) -> str:
    """A method as a legend names it."""
    return {"plain-toys": "toys", "gp": "Gaussian field", "gross-vitells": "Gross-Vitells bound"}.get(method, method)


def caveats(result: BaseRecord) -> tuple[str, ...]:
    """What must not get lost when a figure or a table is parted from its report."""
    shard = result.settings.get("shard")
    found = {"Before the fit": result.prefit, "Unfinished run": not result.is_complete, "One shard only": shard}
    return tuple(text for text, applies in found.items() if applies)


def identifier(text: str) -> str:
    """Text as part of the name of a file, a table or a ROOT object.

    >>> identifier("ggH/cat 1")
    'ggH_cat_1'
    """
    return re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")


def unique_name(name: str, taken: Mapping[str, Any]) -> str:
    """The name, with a number if another differs from it at most in case, as file names may not."""
    known = {other.lower() for other in taken}
    candidates = [name, *(f"{name}_{number}" for number in range(2, len(known) + 2))]
    return next(each for each in candidates if each.lower() not in known)


def _words(text: str) -> list[str]:
    """Split at the spaces that are outside braces."""
    words, depth = [""], 0
    for character in text:
        depth += (character == "{") - (character == "}")
        if character == " " and depth <= 0:
            words.append("")
        else:
            words[-1] += character
    return words


def _token(match: re.Match[str]) -> str:
    token = match[0]
    if len(token) > 1 or token.isdigit():
        # Numbers stand upright, and letters in a row are a word and not a product of symbols.
        return rf"\{RENAMED.get(token[1:], token[1:])} " if token[0] == "#" else rf"\mathrm{{{token}}}"
    is_plain = token in " %#" or (token == "_" and not match.string.startswith("{", match.end()))
    return f"\\{token}" if is_plain else token


def latex(text: str, is_valid: Callable[[str], bool] = lambda _: True) -> str:
    r"""Turn each word that holds TLatex into a formula. The others, and those that ``is_valid`` rejects, stay text.

    >>> print(latex("m_{#gamma#gamma} of n_signal [GeV]"))
    $m_{\gamma \gamma }$ of n_signal [GeV]
    """

    def translated(word: str) -> str:
        if MARKUP.search(word) and not set(word) & set("\\$") and (parts := PARTS.fullmatch(word)):
            formula = f"${TOKEN.sub(_token, parts[2])}$"
            if is_valid(formula):
                return parts[1] + formula + parts[3]
        return word.replace("$", r"\$")

    return " ".join(map(translated, _words(text)))
