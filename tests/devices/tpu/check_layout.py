#!/usr/bin/env python3
"""Holds Runnel's PJRT declarations against the real header: check_layout.py COMPILER SOURCES INCLUDE_FOLDER."""

import pathlib
import re
import subprocess
import sys

# These have no Padded around them.
WHOLE = {"Api", "NamedValue"}


def real_field(struct, field):
    if struct == "Api" and "version" in field:
        return "pjrt_api_version." + field.removeprefix("version_")
    if struct == "BufferMemoryLayout" and field != "type":
        return "tiled." + field.removeprefix("tiled_")
    return field


def assertions(ours, theirs):
    real_names = {name.removesuffix("_Args").replace("_", ""): name for name in re.findall(r"^struct PJRT_(\w+) \{", theirs, re.M)}
    yield "sizeof(Api) == offsetof(PJRT_Api, PJRT_Error_Destroy)"
    yield "sizeof(NamedValue) == sizeof(PJRT_NamedValue)"
    for struct, body in re.findall(r"^struct (\w+) \{\n(.*?)^\};", re.sub(r"//.*", "", ours), re.M | re.S):
        if struct == "Padded":
            continue
        real = "PJRT_" + (struct if struct == "Api" else real_names[struct])
        start = "0" if struct in WHOLE else f"offsetof(Padded<{struct}>, fields)"
        if struct != "Api":
            yield f"sizeof(Padded<{struct}>) >= sizeof({real})"
        if "kSlot" in body:
            yield f"sizeof(Api) + {struct}::kSlot * sizeof(void*) == offsetof(PJRT_Api, {real.removesuffix('_Args')})"
        for field in re.findall(r"([a-z]\w+)(?:\)\(void\*\))?;", body):
            other = real_field(struct, field)
            yield f"{start} + offsetof({struct}, {field}) == offsetof({real}, {other})"
            yield f"sizeof({struct}{{}}.{field}) == sizeof({real}{{}}.{other})"


def main():
    compiler, sources, include = sys.argv[1:]
    ours = pathlib.Path(sources, "devices/tpu/pjrt_api.h")
    theirs = pathlib.Path(include, "pjrt_c_api.h")
    checks = list(assertions(ours.read_text(), theirs.read_text()))
    program = [f'#include "{ours}"', f'#include "{theirs}"', "using namespace runnel::tpu::pjrt;"]
    program += [f"static_assert({check});" for check in checks]
    print(f"{len(checks)} facts of layout")
    command = [compiler, "-std=c++20", "-w", "-fpermissive", "-fsyntax-only", "-x", "c++", "-"]
    return subprocess.run(command, input="\n".join(program), text=True, check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
