"""The command line."""

from collections.abc import Sequence


def main(arguments: Sequence[str] | None = None) -> None:
    from replay._cli.group import group

    group.main(arguments, prog_name="replay")
