"""The exit codes of the `rltui` command."""

EXIT_SUCCESS = 0
EXIT_RUN_FAILED = 1
EXIT_INVALID_INPUT = 2
EXIT_INTERRUPTED = 130
