"""Run or resume a campaign, or look at one case. The status is 1 if there was a fault."""

import argparse
import os
import sys
from pathlib import Path

from fuzz.campaign import Campaign, Fault
from fuzz.fuzzer import NAMES, Address, find_fuzzer


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="FUZZER", help=f"of {', '.join(NAMES)}")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, help="how many seeds, if not a whole campaign")
    parser.add_argument("--share", type=int, default=1, help="run one part in so many of that")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="for each fuzzer")
    parser.add_argument("--shrink", type=float, default=30, help="seconds for each kind of fault")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--logs", type=Path, default=Path(".fuzz"), help="a folder")
    parser.add_argument("--case", type=Address.parse, help="show and try one case in this process")
    arguments = parser.parse_args()
    if arguments.case and len(arguments.names) != 1:
        parser.error("--case needs one fuzzer")
    return arguments


def replay(name: str, address: Address) -> None:
    fuzzer = find_fuzzer(name)
    case = address.case(fuzzer)
    if case is None:
        sys.exit(f"{name} has no case {address}")
    print(fuzzer.show(case), flush=True)
    print(fuzzer.check(case))


def is_clean(name: str, arguments: argparse.Namespace) -> bool:
    def report(fault: Fault) -> None:
        print(f"FAULT python -m fuzz {name} --case {fault.address}\n{fault.detail}\n", flush=True)

    count = (arguments.count or find_fuzzer(name).campaign_size) // arguments.share
    arguments.logs.mkdir(parents=True, exist_ok=True)
    tally = Campaign(
        name,
        range(arguments.first, arguments.first + count),
        log=arguments.logs / f"{name}-from-{arguments.first}.jsonl",
        jobs=arguments.jobs,
        seconds=arguments.seconds,
        shrinking_seconds=arguments.shrink,
        on_fault=report,
    ).run()
    print(f"{name}: {len(tally.seeds):,} sound cases, and {len(tally.faults):,} faults")
    for label, number in sorted(tally.counts.items()):
        print(f"{number:12,} {label}")
    return not tally.faults


if __name__ == "__main__":
    arguments = parse_arguments()
    if arguments.case:
        replay(arguments.names[0], arguments.case)
    else:
        faulty = [name for name in arguments.names or NAMES if not is_clean(name, arguments)]
        sys.exit(1 if faulty else 0)
