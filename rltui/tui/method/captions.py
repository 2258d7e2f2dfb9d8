"""The text around a rule: its title, its introduction, and where the marked setting is."""

from collections.abc import Sequence

from textual.content import Content

from rltui.config.algorithms import ALGORITHMS
from rltui.methods.steps import Step
from rltui.tui.formatting import KEY_STYLE, get_algorithm_title, join_with_separator, make_single_line_content


def format_title(algorithm: str, base_algorithm: str | None) -> Content:
    title = get_algorithm_title(algorithm)
    if base_algorithm and base_algorithm != algorithm:
        title = f"{get_algorithm_title(base_algorithm)}, the base of {algorithm.partition(':')[2]}"
    return join_with_separator("Method", title)


def format_introduction(algorithm: str, base_algorithm: str | None, *, is_loaded: bool) -> str:
    """`is_loaded` is whether a child process has reported a custom agent's settings."""
    if algorithm in ALGORITHMS:
        return ALGORITHMS[algorithm].summary
    if not algorithm:
        return "Press a to choose an algorithm."
    if base_algorithm is None:
        return "A custom agent has a rule here only if it extends a built-in algorithm."
    title = ALGORITHMS[base_algorithm].title
    text = f"This is the rule of {title}, without the changes that your class makes in the source below."
    return text if is_loaded else f"{text} The class is not loaded, so unset values are {title}'s defaults."


def format_location(name: str | None, steps: Sequence[Step]) -> Content:
    """Return where the setting `name` is in the rule, as in "gamma: steps 2, 3"."""
    if numbers := [str(number) for number, step in enumerate(steps, 1) if name in step.settings]:
        return (
            make_single_line_content(name, KEY_STYLE)
            + f": step{'s' * (len(numbers) > 1)} {', '.join(numbers)}"
        )
    return Content("This setting is not in the rule")
