"""Draw docs/images/speed.svg from the JSON file of a GPU run with the baselines and spconv."""

from __future__ import annotations

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

OURS, OTHER = "#1f6fb2", "#c2571a"

# A row's label, and its workload and baseline in the file.
ROWS = [
    ("Sampling, 32 × 1,024 points", "fps-small", "upstream"),
    ("Sampling, 8 × 16,384 points", "fps-lidar", "upstream"),
    ("Sampling, a lidar sweep", "fps-sweep", "upstream"),
    ("kNN, a lidar sweep", "fps-sweep knn", "chunked cdist + topk"),
    ("EMD, 32 × 2,048 points", "emd-2k", "upstream evaluation"),
    ("EMD, 1 × 16,384 points", "emd-one", "upstream evaluation"),
    ("Rasterization, 1,024 × 64²", "raster-roi", "upstream"),
    ("Rasterization, 32 × 512²", "raster-large", "upstream"),
    ("Matching from boxes", "match-coco, from boxes", "box_iou + upstream"),
    ("Matching from a matrix", "match-coco, matrix given", "upstream"),
    ("Gather, 16 channels", "rows-narrow gather", "upstream"),
    ("Unique scatter-add, 16 channels", "rows-narrow scatter-add, unique", "upstream"),
    ("Sparse convolution, 64 channels", "conv-64 forward", "spconv"),
    ("Its rulebook", "conv-rulebook", "spconv"),
]


def main(rows_file: Path) -> None:
    run = json.loads(rows_file.read_text())
    measured = {(row["workload"], row["baseline"]): row for row in run["rows"]}
    if missing := [f"{name} against {other}" for _, name, other in ROWS if (name, other) not in measured]:
        sys.exit(f"{rows_file} lacks {', '.join(missing)}; run every suite with --baselines")
    rows = [measured[name, other] for _, name, other in ROWS]
    ours, theirs = [row["milliseconds"] for row in rows], [row["baseline_milliseconds"] for row in rows]
    labels = [label for label, _, _ in ROWS]

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "polykern", "font.size": 9})
    figure, panel = plt.subplots(figsize=(9, 4.6), layout="constrained")
    panel.hlines(labels, ours, theirs, color="0.75")
    panel.plot(theirs, labels, "s", color=OTHER, label="the baseline")
    panel.plot(ours, labels, "o", color=OURS, label="polykern")
    for label, fast, slow in zip(labels, ours, theirs, strict=True):
        ratio = f"{slow / fast:,.0f}×" if slow > 10 * fast else f"{slow / fast:.1f}×"
        panel.annotate(ratio, (max(fast, slow), label), xytext=(8, -3), textcoords="offset points")
    panel.set(xscale="log", xlim=(0.01, 3000), xlabel=f"ms on an {run['machine']}; left is faster")
    panel.invert_yaxis()
    panel.xaxis.set_major_formatter("{x:g}")
    panel.grid(axis="x", alpha=0.3)
    panel.legend(loc="lower right")
    figure.savefig(Path(__file__).parent.parent / "docs/images/speed.svg", metadata={"Date": None})


if __name__ == "__main__":
    main(Path(sys.argv[1]))
