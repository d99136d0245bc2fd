"""tailsift beside every peer, in one run: replay.py, worker.py and tail.py in turn.

    python bench/peers.py [LOG...]

Each of those says what its peers do and do not do. The exit status is 1 if any target is missed.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from logs import add_arguments


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add_arguments(parser)
    parser.add_argument("--runs", help="of each contender (default: 3)")
    parser.parse_args()
    statuses = []
    for name, arguments in {"replay": sys.argv[1:], "worker": sys.argv[1:], "tail": []}.items():
        print(f"\n== {name}", flush=True)
        statuses.append(subprocess.call([sys.executable, Path(__file__).with_name(f"{name}.py"), *arguments]))
    raise SystemExit(int(any(statuses)))


if __name__ == "__main__":
    main()
