#!/usr/bin/env python3
"""Checks that each folder includes only what docs/architecture.md allows it."""

import pathlib
import re
import sys

PUBLIC = r"runnel/\w+\.h"
EXTEND = rf"{PUBLIC}|runnel/extend/"
STANDARD = r"\w+$"
STATUS = r"absl/status/"

# The first folder that holds a file decides.
PUBLIC_RULES = {
    "include/runnel/": f"{EXTEND}|{STANDARD}|{STATUS}",
}
SOURCE_RULES = {
    "src/core/": f"{EXTEND}|core/",
    "src/formats/": f"{EXTEND}|runnel/proto/|core/|formats/",
    "src/graph/": f"{EXTEND}|runnel/proto/|core/|formats/|graph/",
    "src/ops/": f"{EXTEND}|runnel/proto/|core/|formats/|graph/|ops/",
    "src/devices/": f"{EXTEND}|runnel/proto/|core/|devices/",
    "src/runtime/": f"{EXTEND}|runnel/proto/|core/|formats/|graph/|ops/|devices/|runtime/",
    "src/mpi/": f"{PUBLIC}|core/(status|transport)\\.h",
    "src/testing/": f"{EXTEND}|core/|formats/|runtime/|testing/",
    "src/capi/": f"{EXTEND}|runnel/proto/|core/|formats/|graph/|ops/families.h|runtime/|capi/",
    # What the command takes from core/ is plumbing: statuses, dtype sets, file access and suggestions.
    "src/cli/": rf"{EXTEND}|core/(status|dtypes|files|suggest)\.h|formats/|cli/",
}
OWN = re.compile(r"(runnel|core|formats|graph|ops|devices|runtime|testing|capi|cli)/")
INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)


def violations(path: str, text: str) -> list[str]:
    rules = PUBLIC_RULES | SOURCE_RULES
    folder = next((folder for folder in rules if path.startswith(folder)), None)
    if folder is None:
        return [f"{path} is in no known layer"]
    found = []
    for header in INCLUDE.findall(text):
        is_checked = folder in PUBLIC_RULES or OWN.match(header)
        if is_checked and not re.match(rules[folder], header):
            found.append(f"{path} includes {header}, which {folder} may not")
        if re.match(r"(oneapi/)?tbb/", header) and path != "src/core/threads.cc":
            found.append(f"{path} includes {header}; only src/core/threads.cc uses oneTBB")
    return found


def main() -> int:
    root = pathlib.Path(__file__).parent.parent
    files = [path for top in ("include", "src") for path in (root / top).rglob("*") if path.suffix in (".h", ".cc")]
    problems = [line for path in sorted(files) for line in violations(str(path.relative_to(root)), path.read_text())]
    print("\n".join(problems) or f"layers: {len(files)} files are in order")
    return int(bool(problems))


if __name__ == "__main__":
    sys.exit(main())
