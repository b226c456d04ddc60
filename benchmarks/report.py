"""Write measurements into docs/performance.md."""

import platform
import re
import statistics
from importlib.metadata import version
from pathlib import Path

import cpuinfo

from jreg._threads import core_count

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
HEADER = (
    "| Job | First call | Warm | Models/s | Memory | Peer | Peer's time | Ratio | Target |\n"
    "|---|--:|--:|--:|--:|---|--:|--:|---|"
)


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}" if value >= 10 else f"{value:.2g}"


def seconds(value):
    return f"{figure(value)} s" if value >= 0.1 else f"{figure(1000 * value)} ms"


def row(result):
    warm, peers = result["warm"], result["peers"]
    cells = [
        result["name"],
        seconds(result["first"]),
        seconds(warm),
        f"{result['models'] / warm:.1e}".replace("e+0", "e").replace("e+", "e")
        if result["models"]
        else "",
        f"{result['memory'] / 1e6:.0f} MB",
        "<br>".join(peers),
        "<br>".join(map(seconds, peers.values())),
        "<br>".join(f"{figure(theirs / warm)}×" for theirs in peers.values()),
        result["target"],
    ]
    return f"| {' | '.join(cells)} |"


def gaps(results):
    """Each case against its quickest peer, worst first."""
    lines = ["", f"{'Ratio':>9} {'Warm':>9} {'Peer':>9}"]
    rivals = [(min(r["peers"].values()), r) for r in results if r["peers"]]
    for theirs, result in sorted(rivals, key=lambda pair: pair[0] / pair[1]["warm"]):
        warm, peer = result["warm"], min(result["peers"], key=result["peers"].get)
        figures = f"{figure(theirs / warm):>8}× {seconds(warm):>9} {seconds(theirs):>9}"
        lines.append(f"{figures}  {result['name']} | {peer}")
    return "\n".join(lines)


def _geometric_mean(results):
    ratios = [r["peers"]["lmSubsets"] / r["warm"] for r in results if "lmSubsets" in r["peers"]]
    return (
        f"Geometric mean against lmSubsets: {figure(statistics.geometric_mean(ratios))}×. "
        if ratios
        else ""
    )


def machine():
    libraries = ", ".join(f"{name} {version(name)}" for name in ("jax", "numpy", "pandas"))
    return (
        f"{cpuinfo.get_cpu_info()['brand_raw']}, {core_count()} cores; "
        f"Python {platform.python_version()}, {libraries}."
    )


def write(group, results):
    replace(group, [HEADER, *map(row, results), "", _geometric_mean(results) + machine()])


def replace(group, lines):
    table = "\n".join([f"<!-- {group} -->", *lines, "<!-- end -->"])
    page = PAGE.read_text(encoding="utf-8")
    page = re.sub(f"<!-- {group} -->.*?<!-- end -->", lambda _: table, page, flags=re.DOTALL)
    PAGE.write_text(page, encoding="utf-8")
