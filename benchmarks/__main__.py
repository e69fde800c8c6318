"""Print the table of speeds as Markdown: `python -m benchmarks [--full] [group ...]`."""

import argparse
import os

# CPU time is comparable only on one thread.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ["MPLBACKEND"] = "Agg"


def main():
    from benchmarks import (  # noqa: F401  (they register groups)
        certified,
        compiling,
        control,
        coupled,
        delays,
        doors,
        general,
        learners,
        long_term,
        peers,
        wide,
    )
    from benchmarks.harness import GROUPS

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(GROUPS)}; or all but peers")
    parser.add_argument("--full", action="store_true", help="every learner, and the longest runs")
    arguments = parser.parse_args()
    if unknown := set(arguments.groups) - set(GROUPS):
        parser.error(f"unknown groups: {', '.join(unknown)}")
    names = arguments.groups or [each for each in GROUPS if each != "peers"]
    # A new process inherits this one's peak memory, so the groups that measure it come first.
    for name in sorted(names, key=lambda each: each not in ("long_sequences", "wide")):
        print(f"\n### {GROUPS[name].__doc__}\n")
        print("| work | cvxonline | baseline | ratio |\n|---|--:|--:|--:|")
        for row in GROUPS[name](arguments.full):
            print(row, flush=True)


if __name__ == "__main__":
    main()
