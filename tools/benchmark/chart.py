"""A race's latencies as a bar chart."""

from __future__ import annotations

from pathlib import Path

from benchmark.report import Table

_ENGINES = {"tensmith": "Tensmith", "openvino": "OpenVINO", "onnxruntime": "ONNX Runtime"}
_COLOURS = ("#1f6feb", "#8b949e", "#c9d1d9")


def draw(latencies: Table, path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    rows = {name: row for name, row in latencies.rows.items() if row.keys() >= _ENGINES.keys()}
    figure = Figure((8, 3), layout="constrained")
    axes = figure.add_subplot(ylabel="Speed, as a multiple\nof the faster peer's")
    for at, (engine, label) in enumerate(_ENGINES.items()):
        speeds = [row["speedup"] * row["tensmith"] / row[engine] for row in rows.values()]
        places = [n + (at - 1) * 0.28 for n in range(len(rows))]
        bars = axes.bar(places, speeds, 0.28, label=label, color=_COLOURS[at])
        if engine == "tensmith":
            axes.bar_label(bars, fmt="%.2f")
    axes.set_xticks(range(len(rows)), list(rows), fontsize="small")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, ncols=len(_ENGINES))
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "tensmith"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
