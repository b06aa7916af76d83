"""The `kroton` command."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable, Sequence

from kroton import __version__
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
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return the exit status."""
    options = _parser().parse_args(arguments)
    try:
        options.run(options)
    except KrotonError as error:
        print("kroton:", *map(str.strip, str(error).splitlines()), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("kroton: interrupted", file=sys.stderr)
        return _INTERRUPTED
    return 0
