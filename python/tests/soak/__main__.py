"""Runs the soak on each store, side by side, and prints its figures."""

import argparse
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from .run import soak


def main():
    parser = argparse.ArgumentParser(prog="soak", description=__doc__)
    parser.add_argument("--seconds", type=float, default=1200, help="how long the troubles last")
    parser.add_argument("--seed", type=int, default=1, help="chooses the troubles and their order")
    parser.add_argument("--rate", type=int, default=40, help="requests a second")
    parser.add_argument("--share", action="append", choices=["machine", "redis", "client"])
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="a new folder for logs and results")
    options = parser.parse_args()
    shares = dict.fromkeys(options.share or ["machine", "redis"])

    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(len(shares)) as pool:
        folder = (options.keep or Path(scratch)).resolve()
        runs = [
            pool.submit(soak, folder / it, it, options.seconds, options.seed, options.rate) for it in shares
        ]
        verdicts = [run.result() for run in runs]
    for share, verdict in zip(shares, verdicts, strict=True):
        print(f"{share}, seed {options.seed}, {options.seconds:g} s\n{verdict}\n")
    return any(verdict.faults for verdict in verdicts)


if __name__ == "__main__":
    sys.exit(main())
