#!/usr/bin/env python3
"""Holds what `show` says of each case against what running it gives: verdicts.py RUNNEL CASES...

A request that gives a result must be said to run. One that is said to run must not fail for something that Runnel lacks.
"""

import concurrent.futures
import itertools
import os
import pathlib
import runpy
import sys
import tempfile

check = runpy.run_path(str(pathlib.Path(__file__).with_name("check")))
# The flags of `show` that choose what to run, by their names in other subcommands.
CHOICES = {flag: flag for flag in ("--signature", "--tags", "--checkpoint", "--feed", "--fetch", "--target", "--init")}
CHOICES["--of"] = "--fetch"


def says_it_runs(runnel, args, folder):
    chosen = [word for flag, value in itertools.pairwise(args) if flag in CHOICES for word in (CHOICES[flag], value)]
    [shown] = check["call"]([runnel, "show", args[1], *chosen, "--all", "--json"], folder, 60)
    entries = shown.get("signatures", [{"runs": False}])
    return next((entry for entry in entries if entry.get("key") == "serving_default"), entries[0])["runs"]


def fault(runnel, case):
    with tempfile.TemporaryDirectory() as folder:
        check["lay_out"](case, pathlib.Path(folder))
        runs = says_it_runs(runnel, case["args"], folder)
        # The other tests hold that a case which expects only results gives them.
        if not any("error" in line for line in case["expect"]):
            return None if runs else "it gives a result, but is said not to run"
        lines = check["call"]([runnel, *case["args"], "--json"], folder, 60)
    if runs and lines[-1].get("error", {}).get("code") == "UNIMPLEMENTED":
        return f"it is said to run, but {lines[-1]['error']['message']}"
    return None if runs or "error" in lines[0] else "it gives a result, but is said not to run"


def main():
    runnel, cases = os.path.abspath(sys.argv[1]), list(check["load"](map(pathlib.Path, sys.argv[2:])))
    with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
        faults = [f"{case['name']}: {why}" for case, why in zip(cases, pool.map(lambda c: fault(runnel, c), cases), strict=True) if why]
    print("\n".join([*faults, f"{len(cases) - len(faults)} of {len(cases)} verdicts are right"]))
    return int(bool(faults) or not cases)


if __name__ == "__main__":
    sys.exit(main())
