"""Draw the README's chart from what `run.py --json FILE` wrote."""

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("picture", type=Path)
    options = parser.parse_args()
    step = json.loads(options.results.read_bytes())["step"]
    ratios = dict(sorted(step["ratios"].items(), key=lambda item: item[1]))
    figure = Figure(figsize=(6.4, 3.8), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(axes.barh(list(ratios), list(ratios.values())), fmt="%.2f", padding=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.margins(x=0.08, y=0.02)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel(f"The best peer's time over kroton's (geometric mean {step['geomean']:.2f})")
    figure.savefig(options.picture, dpi=110)


if __name__ == "__main__":
    main()
