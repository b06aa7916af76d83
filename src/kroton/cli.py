"""The `kroton` command."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable, Sequence

from kroton import __version__, doctor
from kroton.compat.launcher.commands import disable, enable, run
from kroton.data import load_digits, load_mnist_format
from kroton.demo import run_demo
from kroton.errors import KrotonError

_INTERRUPTED = 130  # What a shell reports for a program that SIGINT ended.


def _at_least(lowest: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < lowest:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {lowest} up")
        return int(text)

    return parse


def _demo(options: argparse.Namespace) -> None:
    data = load_digits() if options.data is None else load_mnist_format(options.data)
    print(f"test accuracy {run_demo(data, options.epochs, options.seed):.4f}")


def _doctor(options: argparse.Namespace) -> None:
    for line in doctor.examine():
        print(line, flush=True)


def _cache(options: argparse.Namespace) -> None:
    if options.clear or options.action == "clear":
        doctor.clear_cache()
    print(doctor.cache_report())


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="kroton", description="A symbolic tensor compiler.")
    parser.add_argument("--version", action="version", version=f"kroton {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    demo = commands.add_parser(
        "demo",
        help="train a small convolutional network",
        description="Train a small convolutional network, and print its accuracy on unseen images.",
    )
    demo.add_argument(
        "--data",
        metavar="DIR",
        help="a directory of MNIST-format files, gzipped or not (default: the 8x8 UCI digits)",
    )
    demo.add_argument(
        "--epochs", type=_at_least(1), help="passes over the data (default: by its size)"
    )
    demo.add_argument(
        "--seed", type=_at_least(0), default=0, help="for the weights, the order and dropout"
    )
    demo.set_defaults(run=_demo)
    launch = commands.add_parser(
        "run",
        usage="kroton run [--py2] [--profile] (SCRIPT | -m MODULE | -c CODE) [ARGUMENT ...]",
        help="run a Theano, NNabla or DeepPy program",
        description="Act as `python` does, with the drop-ins installed and the old names of NumPy "
        "and other libraries restored. Python's own options, such as -u, go before the script.",
    )
    launch.add_argument(
        "--py2", action="store_true", help="translate Python 2 sources as they are imported"
    )
    launch.add_argument(
        "--profile", action="store_true", help="print where each function's time went, at exit"
    )
    launch.set_defaults(run=lambda options: run(options.python, options.py2, options.profile))
    switch_on = commands.add_parser(
        "enable",
        help="switch the drop-ins on in this environment",
        description="Install the drop-ins in every Python of this environment, notebooks included.",
    )
    switch_on.add_argument(
        "--shims", action="store_true", help="also restore other libraries' old names"
    )
    switch_on.set_defaults(run=lambda options: print(enable(options.shims)))
    switch_off = commands.add_parser("disable", help="undo `kroton enable`")
    switch_off.set_defaults(run=lambda options: print(disable()))
    check = commands.add_parser("doctor", help="describe this machine, and check kroton on it")
    check.set_defaults(run=_doctor)
    cache = commands.add_parser("cache", help="show or clear the cache of compiled code")
    cache.add_argument("action", nargs="?", choices=["clear"], help="delete every entry")
    cache.add_argument("--clear", action="store_true", help="the same as `clear`")
    cache.set_defaults(run=_cache)
    return parser


def _parse(arguments: list[str]) -> argparse.Namespace:
    """Only the long options straight after `run` are kroton's. The rest are Python's."""
    own = len(arguments)
    if arguments[:1] == ["run"]:
        foreign = (i for i, a in enumerate(arguments) if i and a[:2] != "--" and a != "-h")
        own = next(foreign, own)
    ours = [argument for argument in arguments[:own] if argument != "--" or arguments[0] != "run"]
    return _parser().parse_args(ours, argparse.Namespace(python=arguments[own:]))


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return the exit status."""
    options = _parse(list(sys.argv[1:] if arguments is None else arguments))
    try:
        options.run(options)
    except KrotonError as error:
        print("kroton:", *map(str.strip, str(error).splitlines()), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("kroton: interrupted", file=sys.stderr)
        return _INTERRUPTED
    return 0
