"""`python -m kroton` is the `kroton` command."""

import sys

from kroton.cli import main

if __name__ == "__main__":
    sys.exit(main())
