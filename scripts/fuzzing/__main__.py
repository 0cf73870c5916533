"""Feeds mutated input to the parsers, and reports each crash, hang or broken promise once."""

import argparse
import resource
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from itertools import count
from pathlib import Path
from random import Random, randrange

from fuzzing.seeds import Seeds
from fuzzing.targets import TARGETS

CPU_SECONDS, MEMORY_BYTES = 10, 2 * 2**30


class Hang(BaseException):
    """No `except Exception` in a parser may swallow it."""


def hang(*_):
    raise Hang(f"one input took over {CPU_SECONDS} seconds")


def attempt(name, seeds, case):
    """The input and the error, if the case fails. A case's name decides its input."""
    make, check = TARGETS[name]
    subject = make(Random(case), seeds)
    signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS)
    try:
        check(subject)
    except (Exception, Hang) as error:
        return subject, error
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return None


def report(name, case, subject, error):
    with tempfile.NamedTemporaryFile(prefix=f"fuzz-{name}-", delete=False) as file:
        file.write(subject if isinstance(subject, bytes) else ascii(subject).encode())
    print("".join(traceback.format_exception(error, limit=-3))[-3000:], end="")
    print(f"Input: {file.name}. Run it again with --case {case}\n", flush=True)


def fuzz(seconds, seed, seeds):
    tried, spent, faults = Counter(), dict.fromkeys(TARGETS, 0.0), set()
    numbers = {name: count() for name in TARGETS}
    while sum(spent.values()) < seconds or len(tried) < len(TARGETS):
        name, start = min(spent, key=spent.get), time.monotonic()
        case = f"{name}:{seed}:{next(numbers[name])}"
        if failed := attempt(name, seeds, case):
            last = traceback.extract_tb(failed[1].__traceback__)[-1]
            if (fault := (type(failed[1]), last.filename, last.lineno)) not in faults:
                faults.add(fault)
                report(name, case, *failed)
        tried[name] += 1
        spent[name] += time.monotonic() - start
    for name, number in tried.items():
        print(f"{name:18}{number:>10,} inputs")
    print(f"Seed {seed}, faults: {len(faults)}")
    return bool(faults)


parser = argparse.ArgumentParser(prog="scripts/fuzz", description=__doc__)
parser.add_argument("seconds", type=float, nargs="?", default=60, help="default: 60")
parser.add_argument("--seed", type=int, default=randrange(10**6), help="default: a new one")
parser.add_argument("--also", type=Path, help="a folder of more cassettes to start from")
parser.add_argument("--case", help="run one reported case again (with the same --also)")
given = parser.parse_args()
if given.case and given.case.partition(":")[0] not in TARGETS:
    parser.error(f"a case starts with one of: {', '.join(TARGETS)}")

signal.signal(signal.SIGVTALRM, hang)
if sys.platform == "linux":
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
if not given.case:
    sys.exit(fuzz(given.seconds, given.seed, Seeds(given.also)))
if failed := attempt(given.case.partition(":")[0], Seeds(given.also), given.case):
    raise failed[1]
print("It passes.")
