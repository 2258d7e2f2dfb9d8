"""The `completion` command."""

from typing import Annotated, Literal

from cyclopts import Parameter

from rltui.cli.exit_codes import EXIT_SUCCESS
from rltui.cli.options import UnusedRunsDirOption
from rltui.cli.parser import build_app


def print_completion_script(
    shell: Annotated[Literal["bash", "zsh", "fish"], Parameter(help="Your shell.")],
    /,
    *,
    runs_dir: UnusedRunsDirOption = None,
) -> int:
    print(build_app().generate_completion(shell=shell))
    if shell == "zsh":
        # The generated script only defines the completion function, so it must be registered here.
        print("compdef _cyclopts_rltui rltui")
    return EXIT_SUCCESS
