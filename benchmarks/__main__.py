"""Run the benchmarks, rewrite the tables of docs/performance.md, and rank the gaps to peers."""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

from benchmarks import report, runner
from benchmarks.runner import GROUPS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "groups", nargs="*", default=list(GROUPS), help=f"any of {', '.join(GROUPS)}"
    )
    parser.add_argument(
        "--only", default="", help="print the cases whose name has this; write nothing"
    )
    options = parser.parse_args()
    measured = []
    for group in options.groups:
        results = []
        for position, case in enumerate(runner.cases(group)):
            if case.needs and not case.needs.exists():
                print(f"Skipped {case.name}: it needs {case.needs.name} from ../shared/data")
            elif options.only in case.name:
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                    results.append(pool.submit(runner.measure, group, position).result())
                print(report.row(results[-1]), flush=True)
        if not options.only:
            report.write(group, results)
        measured += results
    print(report.gaps(measured))


if __name__ == "__main__":
    main()
