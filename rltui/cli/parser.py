"""The parser of the command line."""

from cyclopts import App, CycloptsError, Parameter, UnusedCliTokensError

from rltui import __version__
from rltui.cli.commands import COMMANDS
from rltui.cli.commands.app import open_app
from rltui.cli.exit_codes import EXIT_INVALID_INPUT
from rltui.cli.output import print_stderr


def build_app() -> App:
    parser = App(
        name="rltui",
        help="An interactive reinforcement-learning trainer. With no command, it opens the app.",
        help_format="plaintext",
        version=f"rltui {__version__}",
        default_command=open_app,
        default_parameter=Parameter(
            negative=(), show_default=lambda value: None if value in (None, False) else value
        ),
        result_action="return_value",
        print_error=False,
        exit_on_error=False,
        suppress_keyboard_interrupt=False,
    )
    for index, (name, (function, summary)) in enumerate(COMMANDS.items()):
        parser.command(f"rltui.cli.commands.{function}", name=name, help=summary, sort_key=index)
    return parser


def dispatch_command(arguments: list[str], suggestion: str) -> int:
    """Return the command's exit code. `suggestion` follows the message if `arguments` cannot be parsed."""
    try:
        return int(build_app()(arguments) or 0)
    except CycloptsError as error:
        help_command = f"rltui {arguments[0]} --help" if arguments[0] in COMMANDS else "rltui --help"
        print_stderr(f"{_format_parse_error(error)}{suggestion}\nSee `{help_command}`.")
        return EXIT_INVALID_INPUT


def _format_parse_error(error: CycloptsError) -> str:
    if isinstance(error, UnusedCliTokensError) and error.unused_tokens:
        unused_token = error.unused_tokens[0]
        advice = f" To change a setting, write --set {unused_token}." if "=" in unused_token else ""
        return f'"{unused_token}" is an unexpected argument.{advice}'
    error.verbose = False
    return str(error)
