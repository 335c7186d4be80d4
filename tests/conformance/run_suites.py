#!/usr/bin/env python3
"""Runs `check` with these arguments, and passes only if the failures are exactly those of known_failures.txt.

A listed case that passes is an error too, so the list can only shrink.
"""

import pathlib
import re
import subprocess
import sys

HERE = pathlib.Path(__file__).parent


def main():
    known = {line.split("#")[0].strip() for line in (HERE / "known_failures.txt").read_text().splitlines()} - {""}
    done = subprocess.run([sys.executable, HERE / "check", *sys.argv[1:], "--show=1000000"], capture_output=True, text=True, check=False)
    failures = dict(re.findall(r"^FAIL (\S+): (.*)$", done.stdout, re.MULTILINE))
    suites = set(re.findall(r"^(\w+) +\d+ of \d+$", done.stdout, re.MULTILINE))
    problems = [f"FAIL {name}: {why}" for name, why in failures.items() if name not in known]
    # Only a plain run of whole suites has tried every listed case.
    if not {"--resume", "-k"} & set(sys.argv):
        stale = sorted(name for name in known - failures.keys() if name.split("/")[0] in suites)
        problems += [f"{name} passes now: remove it from known_failures.txt" for name in stale]
    if not suites:
        problems.append(f"no case ran: {done.stderr}")
    print("\n".join(problems + done.stdout.splitlines()[-1:]))
    return int(bool(problems))


if __name__ == "__main__":
    sys.exit(main())
