"""`python -m fuzz FIRST_SEED COUNT` prints each seed that differs, with its model."""

from __future__ import annotations

import argparse
import sys
from collections import Counter

from fuzz import campaign


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("first_seed", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--target", default="native", help="a name or JSON, such as opencl")
    parser.add_argument("--operators", action="store_true", help="count the nodes of each operator")
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.count)
    compared, operators, differing = Counter[str](), Counter[str](), 0
    for verdict in campaign.run(seeds, arguments.target):
        compared[" and ".join(verdict.oracles) or "no oracle"] += 1
        operators.update(verdict.operators)
        if verdict.difference:
            differing += 1
            print(verdict, flush=True)
    if arguments.operators:
        print(", ".join(f"{op} {count}" for op, count in sorted(operators.items())))
    tally = ", ".join(f"{count} with {names}" for names, count in sorted(compared.items()))
    print(f"seeds {seeds.start} to {seeds.stop - 1}: {differing} differ; compared {tally}")
    return int(differing > 0)


if __name__ == "__main__":
    sys.exit(main())
