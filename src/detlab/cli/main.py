"""Finds the commands, and turns bad input into a message and status 2.

A command is a module in this package with a docstring (a summary, then an example), `add_arguments(parser)` and
`run(args)`. It imports its work inside `run`, so that `--help` is instant. A command that sets `JSON = True` gets
`--json`: what `run` returns is then the only thing on standard output.
"""

import argparse
import atexit
import errno
import gc
import json
import os
import pkgutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from importlib import import_module
from pathlib import Path

from detlab.errors import BAD_INPUT, InputError
from detlab.study.machine import cache_folder


class _Version(argparse.Action):
    """argparse's own would look the version up for every command."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object) -> None:
        from importlib.metadata import version

        print(f"detlab {version('detlab')}")
        parser.exit()


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="detlab",
        description="A reproducible lab for small, fast object detectors.",
        epilog="Example: detlab init my-lab && cd my-lab && dvc repro",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show detlab's version and exit")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for found in pkgutil.iter_modules([str(Path(__file__).parent)]):
        module = import_module(f"detlab.cli.{found.name}")
        if not hasattr(module, "add_arguments"):
            continue
        summary, _, example = (module.__doc__ or "").partition("\n\n")
        command = commands.add_parser(
            found.name,
            help=summary,
            description=summary,
            epilog=example,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        module.add_arguments(command)
        if getattr(module, "JSON", False):
            command.add_argument("--json", action="store_true", help="print one JSON value and nothing else")
        command.set_defaults(command=module, json=False, status=0)
    return parser


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """At the descriptor too, since native libraries and child processes print as well."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    os.environ.setdefault("MPLCONFIGDIR", str(cache_folder() / "matplotlib"))
    atexit.register(gc.freeze)  # Python's last collection takes most of a second once torch is loaded.
    try:
        if args.json:
            with _stdout_to_stderr():
                value = args.command.run(args)
            print(json.dumps(value, indent=1, allow_nan=False))
        else:
            args.command.run(args)
        sys.stdout.flush()
    except InputError as error:
        print(f"detlab: {error}", file=sys.stderr)
        return BAD_INPUT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Python flushes once more as it exits.
        return 141
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS):
            raise
        print(f"detlab: {error}. Finished work is kept; fix this and run the command again.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return args.status
