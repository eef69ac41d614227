"""The long chaos run: `make chaos`, or `python -m tests.chaos --help`."""

import argparse
import contextlib
import io
import re
import sys
import time

from tests.chaos import storm
from tests.chaos.checker import check


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=storm.__doc__)
    for name, default in (("seed", 1), ("mentions", 10_000), ("agents", 20), ("kills", 100)):
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    parser.add_argument("--paced", action="store_true", help="turn on the rate limits, and pacing")
    settings = vars(parser.parse_args())
    if settings["agents"] < 4 or settings["kills"] < 1 or settings["mentions"] < 30 * settings["kills"]:
        parser.error("it needs at least 4 agents, 1 kill and 30 mentions for each kill")
    print("chaos:", ", ".join(f"{name} {value}" for name, value in settings.items()), flush=True)
    began, log = time.monotonic(), io.StringIO()
    try:
        with contextlib.redirect_stdout(log):
            evidence, troubles = storm.run(**settings)
    except AssertionError:
        print(log.getvalue(), file=sys.stderr)
        raise
    verdict = check(evidence)
    for title, counts in (("troubles", troubles), ("seen", verdict.seen), ("mentions", verdict.outcomes)):
        print(f"{title}:", *(f"{count:7} {what}" for what, count in (+counts).most_common()), sep="\n")
    print(f"{verdict.repeats} turns that left no answer in aX ran again after a restore")
    for kind, description in verdict.violations[:50]:
        print(f"{kind}: {description}")
        for message_id in re.findall(r"[0-9a-f-]{36}", description):
            print(*(f"    {line}" for line in evidence.log.splitlines() if message_id in line), sep="\n")
    judged, seconds = verdict.outcomes.total(), time.monotonic() - began
    print(f"{judged} mentions checked, {len(verdict.violations)} violations, {seconds:.0f} s")
    return bool(verdict.violations) or judged != settings["mentions"]


if __name__ == "__main__":
    sys.exit(main())
