"""The `replay` program: its table of commands, and the exit code of each kind of failure."""

import os
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import click

from replay._errors import ReplayError, did_you_mean

# Each command with its module, which is imported only when the command is asked for.
COMMANDS = {
    "show": "cassettes",
    "diff": "cassettes",
    "accept": "cassettes",
    "import": "captures",
    "find": "captures",
    "promote": "captures",
    "trial": "trial",
    "scrub": "cassettes",
    "convert": "cassettes",
    "check": "cassettes",
    "run": "run",
}

# Exit code 1 is a finding, so nothing that goes wrong may end with it, as it does in click.
_ERROR = 2
_INTERRUPTED = 130
_PIPE_CLOSED = 141


class _Commands(click.Group):
    """A click group that imports its commands on demand, and turns errors into exit codes."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            ctx.fail(f"No such command {cmd_name!r}.{did_you_mean(cmd_name, COMMANDS)}")
        module = import_module(f"replay._cli.{COMMANDS[cmd_name]}")
        command: click.Command = getattr(module, f"{cmd_name}_command")
        return command

    def invoke(self, ctx: click.Context) -> Any:
        from replay._cli import output  # Not at the top, so that `replay --version` stays quick.

        output.prepare()
        try:
            try:
                return super().invoke(ctx)
            finally:
                sys.stdout.flush()
        except BrokenPipeError:
            # Python flushes once more at exit, and would complain.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(_PIPE_CLOSED)
        except (ReplayError, OSError) as error:
            output.print_error(str(error))
            ctx.exit(_ERROR)
        except KeyboardInterrupt:
            ctx.exit(_INTERRUPTED)
        except (click.ClickException, click.Abort, click.exceptions.Exit):
            raise
        except Exception:
            output.print_error(
                f"{traceback.format_exc()}This is a fault in replay. Please report it."
            )
            ctx.exit(_ERROR)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="replay-cassettes", message="replay %(version)s")
def group() -> None:
    """Read, compare and look after the cassettes of an LLM agent."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line, and exit."""
    group.main(arguments, prog_name="replay")
