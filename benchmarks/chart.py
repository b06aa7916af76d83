"""Draw the README's chart from what `run.py --json FILE` wrote for each suite."""

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", type=Path)
    parser.add_argument("results", type=Path, nargs="+", help="each named after its suite")
    options = parser.parse_args()
    figure = Figure(figsize=(3.3 * len(options.results), 3.6), layout="constrained")
    panels = figure.subplots(ncols=len(options.results), sharex=True, squeeze=False)[0]
    for axes, path in zip(panels, options.results, strict=True):
        step = json.loads(path.read_bytes())["step"]
        ratios = dict(sorted(step["ratios"].items(), key=lambda item: item[1]))
        bars = axes.barh(list(ratios), [ratio - 1 for ratio in ratios.values()], left=1)
        axes.bar_label(bars, [f"{ratio:.2f}" for ratio in ratios.values()], padding=3)
        axes.axvline(1, color="black", linewidth=1)
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.margins(x=0.25, y=0.02)
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_title(f"{path.stem}: {step['geomean']:.2f}")
    figure.supxlabel("The best peer's time over kroton's, with each suite's geometric mean")
    figure.savefig(options.picture, dpi=100)


if __name__ == "__main__":
    main()
