"""Mutate our samples and read them. A failing input is kept, and named with its seed."""

import argparse
import random
import sys
from collections import Counter
from pathlib import Path

from tests.fuzz import campaign
from tests.fuzz.targets import TARGETS


def _arguments():
    parser = argparse.ArgumentParser("python -m tests.fuzz", description=__doc__)
    parser.add_argument("formats", nargs="*", help=f"of {', '.join(TARGETS)}; by default all")
    parser.add_argument("--count", type=int, default=3000, help="inputs for each format and mode")
    parser.add_argument("--seed", type=int, help="the first seed; by default a random one")
    parser.add_argument("--mode", choices=["checked", "unchecked"], help="by default both")
    parser.add_argument("--out", type=Path, default="build/fuzz", help="where failing inputs go")
    arguments = parser.parse_args()
    if unknown := set(arguments.formats) - set(TARGETS):
        parser.error(f"there is no format {unknown.pop()!r}")
    return arguments


def main():
    arguments, failures = _arguments(), 0
    arguments.out.mkdir(parents=True, exist_ok=True)
    first = random.randrange(10**9) if arguments.seed is None else arguments.seed
    for mode in [arguments.mode] if arguments.mode else ["checked", "unchecked"]:
        seeds = range(first, first := first + arguments.count)
        for name in arguments.formats or TARGETS:
            counts = Counter(read=0, refused=0, failed=0)
            for result in campaign.run({name: seeds}, mode == "checked", arguments.out):
                counts[result.outcome] += 1
                if result.outcome == "failed":
                    print(result, end="\n\n", flush=True)
            outcomes = ", ".join(f"{count:,} {outcome}" for outcome, count in counts.items())
            print(f"{name}, {mode}, from seed {seeds.start}: {outcomes}", flush=True)
            failures += counts["failed"]
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
