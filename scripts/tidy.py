#!/usr/bin/env python3
"""Runs clang-tidy on all that a finished build compiled, or on what matches REGEX: tidy.py BUILD [REGEX]"""

import concurrent.futures
import json
import os
import pathlib
import re
import subprocess
import sys

CONFIG = pathlib.Path(__file__).resolve().parents[1] / ".clang-tidy"
# clang-tidy cannot read another compiler's precompiled headers, and lacks some of its options.
FOREIGN_OPTIONS = re.compile(r" -Winvalid-pch -include \S+| -Werror| -fsched\S+")
GENERATED = re.compile(r"\.pb\.cc$|cmake_pch")


def main(build: str, pattern: str = "") -> int:
    folder = pathlib.Path(build, "lint")
    folder.mkdir(exist_ok=True)
    commands = FOREIGN_OPTIONS.sub("", pathlib.Path(build, "compile_commands.json").read_text())
    (folder / "compile_commands.json").write_text(commands)
    files = [entry["file"] for entry in json.loads(commands) if not GENERATED.search(entry["file"]) and re.search(pattern, entry["file"])]

    def is_clean(file: str) -> bool:
        command = ["clang-tidy", "-p", str(folder), f"--config-file={CONFIG}", "--quiet", "--extra-arg=-w", file]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            print(done.stdout or done.stderr, flush=True)
        return done.returncode == 0

    with concurrent.futures.ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        clean = sum(pool.map(is_clean, files))
    print(f"clang-tidy: {clean} of {len(files)} translation units are clean")
    return int(clean < len(files) or not files)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
