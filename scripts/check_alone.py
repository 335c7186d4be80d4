#!/usr/bin/env python3
"""Checks that each source file and header compiles by itself, which a unity build hides: check_alone.py BUILD"""

import concurrent.futures
import json
import os
import pathlib
import shlex
import subprocess
import sys

ROOT = pathlib.Path(__file__).resolve().parents[1]
# Nearly every file includes it, and parsing it again for each would triple the time.
PRECOMPILED = "absl/status/statusor.h"


def compiler_of(build: pathlib.Path) -> list[str]:
    """The build's compiler, with the include paths and definitions of all its targets."""
    commands = [shlex.split(entry["command"]) for entry in json.loads((build / "compile_commands.json").read_text())]
    flags: dict[str, None] = {}
    for words in commands:
        for previous, word in zip(words, words[1:], strict=False):
            if word.startswith(("-I", "-D")) or previous == "-isystem":
                flags[f"-isystem{word}" if previous == "-isystem" else word] = None
    return [commands[0][0], "-std=c++20", "-w", *flags]


def files_to_check() -> list[pathlib.Path]:
    """Highway's files are never united, and a source file begins with its own header."""
    paths = [path for top in ("include", "src") for path in sorted((ROOT / top).rglob("*")) if path.suffix in (".h", ".cc")]
    return [
        path
        for path in paths
        if "hwy/foreach_target.h" not in path.read_text() and not (path.suffix == ".h" and path.with_suffix(".cc").exists())
    ]


def main(build: str) -> int:
    compiler = compiler_of(pathlib.Path(build))
    header = pathlib.Path(build, "lint/precompiled.h")
    header.parent.mkdir(exist_ok=True)
    header.write_text(f'#include "{PRECOMPILED}"\n')
    subprocess.run([*compiler, "-x", "c++-header", header, "-o", f"{header}.gch"], check=True)

    def compiles(path: pathlib.Path) -> bool:
        command = [*compiler, "-include", str(header), "-fsyntax-only", "-fmax-errors=3", "-x", "c++", str(path)]
        return subprocess.run(command, check=False).returncode == 0

    files = files_to_check()
    with concurrent.futures.ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = sum(pool.map(compiles, files))
    print(f"alone: {passed} of {len(files)} files compile")
    return int(passed < len(files))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
