"""The command line's grammar.

A command is a module in ``commands/``. Its docstring is its help: a summary line, then details
and an example. It imports its flow inside ``run``, so that help stays instant.
``PARAMS`` is its parameter class: ``Params`` itself if it has none, and absent if a design decides.
"""

import argparse
import ast
import importlib
import pkgutil
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from kvloom import __version__
from kvloom.cli import commands
from kvloom.spec.errors import InputError, hint

COMMANDS = tuple(module.name for module in pkgutil.iter_modules(commands.__path__))
JOBS = {
    "start here": ("decode", "run", "inspect"),
    "make hardware": ("designs", "fit", "generate", "synth", "build", "pack"),
    "verify it": ("cosim", "regress", "diff", "prove", "mutate", "vectors", "attend", "fp"),
    "measure one chip": ("noc", "meshkv", "pim", "characterise"),
    "model a serving system": ("papi", "mocap", "serve", "size"),
    "run studies": ("sweep", "reproduce"),
    "set up": ("params", "doctor"),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see `{self.prog} --help`)")


def parse(words: Sequence[str]) -> argparse.Namespace:
    """Only the command that is named is imported."""
    name, *rest = words or ["--help"]
    if name not in COMMANDS:
        overview = _overview()
        overview.parse_known_args([name])  # It answers --help and --version, and exits.
        remedy = hint(name, COMMANDS, f"the first word is one of {', '.join(COMMANDS)}")
        overview.error(f"unknown command {name!r}; {remedy}")
    return command_parser(name).parse_args(rest, argparse.Namespace(words=list(words)))


def command_parser(name: str) -> argparse.ArgumentParser:
    from kvloom.cli.options import add_common

    module = importlib.import_module(f"{commands.__name__}.{name}")
    parser = _Parser(
        prog=f"kvloom {name}",
        description=module.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    module.add_arguments(parser)
    add_common(parser, name)
    parser.set_defaults(
        command=name,
        handler=module.run,
        params_class=getattr(module, "PARAMS", None),
        flags={flag: action.dest for action in parser._actions for flag in action.option_strings},
    )
    return parser


def _overview() -> argparse.ArgumentParser:
    lines = ["From an LLM's config.json to verified Verilog and system-level figures."]
    for job, names in JOBS.items():
        lines += ["", f"{job}:", *(f"  {name:<14}{_summary(name)}" for name in names)]
    parser = _Parser(
        prog="kvloom",
        usage="kvloom COMMAND ...",
        description="\n".join(lines),
        epilog="example: kvloom run mistral-7b\n`kvloom COMMAND --help` describes one command.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"kvloom {__version__}")
    return parser


def _summary(name: str) -> str:
    """The first line of a command's help, read without importing it."""
    source = Path(commands.__path__[0], f"{name}.py").read_text(encoding="utf-8")
    return (ast.get_docstring(ast.parse(source)) or "").partition("\n")[0]
