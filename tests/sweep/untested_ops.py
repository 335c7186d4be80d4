#!/usr/bin/env python3
"""Fails if an op that RUNNEL lists is in no conformance case, and in no string of a unit test: untested_ops.py RUNNEL"""

import json
import lzma
import pathlib
import re
import subprocess
import sys

TESTS = pathlib.Path(__file__).parents[1]
STRING_LITERAL = re.compile(r'R"(\w*)\(.*?\)\1"|"(?:\\.|[^"\\\n])*"', re.DOTALL)


def tested_ops():
    for path in TESTS.glob("conformance/*/*.jsonl.xz"):
        with lzma.open(path, "rt", encoding="utf-8") as lines:
            for line in lines:
                yield from json.loads(line).get("ops", [])
    for path in [*TESTS.rglob("*.cc"), *TESTS.rglob("*.h")]:
        for literal in STRING_LITERAL.finditer(path.read_text(encoding="utf-8")):
            yield from re.findall(r"\w+", literal[0])


def main(runnel):
    listing = subprocess.run([runnel, "ops", "--json"], stdout=subprocess.PIPE, text=True, check=True).stdout
    if untested := {json.loads(line)["op"] for line in listing.splitlines()} - set(tested_ops()):
        sys.exit(f"These ops need a conformance case, or a unit test that names them: {', '.join(sorted(untested))}")


if __name__ == "__main__":
    main(*sys.argv[1:])
