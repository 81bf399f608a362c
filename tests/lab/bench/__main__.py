import argparse
import fcntl
import os
import signal
import sys
import tempfile

from harness import lab

import bench
from bench.cases import Bench
from bench.table import CASES, USUAL_CASES, milestones, table


def main():
    parser = argparse.ArgumentParser(description=bench.__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"{', '.join(CASES)}; all but the last four by default")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if set(options.cases) - set(CASES) or options.rounds < 1:
        parser.error(f"the cases are {', '.join(CASES)}, and --rounds is 1 or more")
    if os.geteuid() != 0:
        sys.exit("the lab needs root, to make network namespaces and run hosts in them")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with open("/run/kbs-lab.lock", "w") as lock, tempfile.TemporaryDirectory() as folder:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            sys.exit("another run is using the lab")
        run = Bench(set(options.cases or USUAL_CASES), options.rounds, folder)
        try:
            run.all()
        finally:
            print(table(run.samples), milestones(run.samples), sep="\n\n", flush=True)
            if not os.environ.get("KEEP_LAB"):
                lab("stop")


main()
