"""Run the benchmarks and rewrite the tables of docs/performance.md."""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

from benchmarks import report, runner

GROUPS = ["enumeration"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", default=GROUPS, help=f"any of {', '.join(GROUPS)}")
    parser.add_argument(
        "--only", default="", help="print the cases whose name has this; write nothing"
    )
    options = parser.parse_args()
    for group in options.groups:
        rows = []
        for position, case in enumerate(runner.cases_of(group)):
            if options.only in case.name:
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                    rows.append(report.row(pool.submit(runner.measure, group, position).result()))
                print(rows[-1], flush=True)
        if not options.only:
            report.write(group, rows)


if __name__ == "__main__":
    main()
