#!/usr/bin/env python3
"""Checks that each folder includes only what docs/architecture.md allows it, and that ops are not known by name."""

import pathlib
import re
import sys

PUBLIC = r"runnel/(?!proto/)"
PROTOBUF = r"runnel/proto/|google/protobuf/"

# A folder may include those before it.
ORDER = ["core", "formats", "graph", "ops", "rows", "passes", "frontends", "devices", "executor", "distributed", "api", "testing"]

# These may include less. The first that holds a file decides.
NARROWER = {
    "core/": f"{PUBLIC}|core/",
    "graph/": f"{PUBLIC}|core/|graph/",
    "passes/": f"{PUBLIC}|core/|graph/|passes/",
    "devices/cpu/": f"{PUBLIC}|core/|devices/cpu/",
    "devices/tpu/": f"{PUBLIC}|core/|devices/tpu/",
    "executor/": f"{PUBLIC}|core/|graph/|passes/|devices/cpu/cpu_device.h|executor/",
    "distributed/mpi/": rf"{PUBLIC}|core/status\.h|distributed/transport\.h",
    "capi/": f"{PUBLIC}|google/protobuf/|capi/",
    "cli/": f"{PUBLIC}|cli/",
    "python/": f"{PUBLIC}|python/",
    "server/": f"{PUBLIC}|google/protobuf/|server/",
}
CHECKED = re.compile(rf"(runnel|google/protobuf|cli|capi|python|server|{'|'.join(ORDER)})/")
INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)
COMPARES_NAME = re.compile(r'\bop(\(\))?\.name\(\)\s*([=!]=|\.(starts|ends)_with|\.find)|NameOf\([^()]*\)\s*[=!]=|As<op::Host>\(\)->name')


def allowed_in(path: str) -> str:
    """A pattern for the project's headers, and Protobuf's, that a file under src/ may include."""
    for folder, pattern in NARROWER.items():
        if path.startswith(folder):
            return pattern
    layer = path.split("/")[0]
    earlier = ORDER[: ORDER.index(layer) + 1] if layer in ORDER else []
    return "|".join([PUBLIC, PROTOBUF, *(f"{folder}/" for folder in earlier)])


def violations(path: str, text: str) -> list[str]:
    found = []
    for header in INCLUDE.findall(text):
        if path.startswith("include/"):
            is_allowed = re.match(rf"{PUBLIC}|\w+$|absl/(status/|strings/string_view)", header) is not None
        else:
            is_allowed = not CHECKED.match(header) or re.match(allowed_in(path.removeprefix("src/")), header) is not None
        if not is_allowed:
            found.append(f"{path} may not include {header}")
        if re.match(r"(oneapi/)?tbb/", header) and path != "src/core/threads.cc":
            found.append(f"{path} includes {header}; only src/core/threads.cc uses oneTBB")
    if path.startswith(("src/graph/", "src/passes/", "src/devices/", "src/executor/")) and COMPARES_NAME.search(text):
        found.append(f"{path} compares an op's name; use its id or a trait")
    return found


def main() -> int:
    root = pathlib.Path(__file__).parent.parent
    files = [path for top in ("include", "src") for path in (root / top).rglob("*") if path.suffix in (".h", ".cc")]
    problems = [line for path in sorted(files) for line in violations(str(path.relative_to(root)), path.read_text())]
    print("\n".join(problems) or f"layers: {len(files)} files are in order")
    return int(bool(problems))


if __name__ == "__main__":
    sys.exit(main())
