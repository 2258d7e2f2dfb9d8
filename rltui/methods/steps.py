"""The parts of an update rule: numbered steps, whose formulas record which setting controls each term."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from string.templatelib import Template
from typing import NamedTuple

_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")

# A t-string can interpolate any other expression.
type Expression = str | Template | Term


@dataclass(frozen=True)
class Term:
    """The part of a formula that `setting` selects."""

    expression: Expression
    setting: str


@dataclass(frozen=True)
class Symbol(Term):
    """A term that stands for the value of `setting`."""

    expression: str


class Fragment(NamedTuple):
    text: str
    # The terms that contain `text`, from the outermost to the innermost.
    terms: tuple[Term, ...]


type Formula = list[Fragment]


class Step:
    def __init__(
        self,
        title: str,
        *formulas: Expression,
        reason: str,
        functions: Sequence[str],
        switches: Sequence[str] = (),
    ) -> None:
        """Empty `formulas` are omitted. `switches` are the settings whose terms may be absent from them.

        Each of `functions` is a method of the agent, or "module:name" within rltui.agents.
        """
        self.title, self.reason, self.functions = title, reason, functions
        self.formulas: list[Formula] = [list(_flatten(formula)) for formula in formulas if formula]
        terms = [term for formula in self.formulas for fragment in formula for term in fragment.terms]
        self.settings = list(dict.fromkeys([*(term.setting for term in terms), *switches]))
        self.symbols = {term.setting: term.expression for term in terms if isinstance(term, Symbol)}


def format_subscript(index: int) -> str:
    return str(index).translate(_SUBSCRIPTS)


def format_power(base: Expression, exponent: int) -> Template:
    return t"{base}{str(exponent).translate(_SUPERSCRIPTS) if exponent > 1 else ''}"


def format_series(factor: Expression, variable: str, term_count: int | None) -> Template:
    """Return x₀ + f·x₁ + f²·x₂ + …, with `term_count` terms or, if it is None, with no last term."""

    def format_term(index: int) -> Template:
        return t" + {format_power(factor, index)}·{variable}{format_subscript(index)}"

    if term_count is None:
        return t"{variable}₀{format_term(1)}{format_term(2)} + …"
    if term_count > 3:
        return t"{variable}₀{format_term(1)} + …{format_term(term_count - 1)}"
    return sum(map(format_term, range(1, term_count)), t"{variable}₀")


def _flatten(expression: Expression, terms: tuple[Term, ...] = ()) -> Iterator[Fragment]:
    if isinstance(expression, Term):
        yield from _flatten(expression.expression, (*terms, expression))
    elif isinstance(expression, Template):
        for part in expression:
            yield from _flatten(part if isinstance(part, str) else part.value, terms)
    elif expression:
        yield Fragment(expression, terms)
