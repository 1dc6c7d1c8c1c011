"""Draw docs/images/emd-curve.svg from the JSON file of a GPU run of the emd suite with its baselines."""

from __future__ import annotations

import json
import re
import sys
from pathlib import Path

import matplotlib.pyplot as plt

TITLES = {"emd-2k": "A noisy prediction", "emd-far": "An untrained prediction"}
OURS, UPSTREAM = "#1f6fb2", "#c2571a"


def main(rows_file: Path) -> None:
    run = json.loads(rows_file.read_text())
    plt.rcParams.update({"svg.fonttype": "none", "font.size": 9})
    figure, panels = plt.subplots(1, 2, figsize=(9, 3.6), sharey=True, layout="constrained")
    for panel, (workload, title) in zip(panels, TITLES.items(), strict=True):
        curve = []
        for row in run["rows"]:
            name, _, tolerance = row["workload"].partition(", tolerance=")
            if name != workload or not (tolerance or row["baseline"].startswith("upstream")):
                continue
            error = float(re.findall(r"mean ([-+.\d]+)%", row["note"])[0])
            if tolerance:
                point, label, colour = (row["milliseconds"], error), f"{float(tolerance):g}", OURS
                # Tolerances that give the same result share the first one's label.
                label = "" if curve and curve[-1][1] == error else label
                curve.append(point)
            else:
                point, label, colour = (row["baseline_milliseconds"], abs(error)), row["baseline"], UPSTREAM
                label = f"{label.replace('upstream', 'MSN')}\n{error:+.2f}%"
                panel.plot(*point, "s", color=colour)
            panel.annotate(label, point, xytext=(6, 2), textcoords="offset points", color=colour)
        panel.plot(*zip(*curve, strict=True), "o-", color=OURS, label="polykern, by tolerance")
        panel.set(
            title=f"{title}, 32 × 2,048 points", xlabel=f"ms on an {run['machine']}", xscale="log", xlim=(1, 10000)
        )
        panel.set_yscale("symlog", linthresh=0.01)
        panel.set_ylim(-0.001, 200)
        panel.xaxis.set_major_formatter("{x:g}")
        panel.yaxis.set_major_formatter("{x:g}%")
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("mean distance from the optimum")
    panels[0].legend(loc="lower right")
    figure.savefig(Path(__file__).parent.parent / "docs/images/emd-curve.svg", metadata={"Date": None})


if __name__ == "__main__":
    main(Path(sys.argv[1]))
