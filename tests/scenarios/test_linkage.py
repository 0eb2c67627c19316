"""Both shared objects are loaded into other people's processes, and must bring no surprises."""

import re
import subprocess

from harness import BUILD, ROOT

HEADER = ROOT / "runtime/include/reprieve.h"


def test_the_library_exports_its_header_and_nothing_else():
    library = next(BUILD.glob("runtime/**/libreprieve.so"))
    exported = subprocess.check_output(
        ["nm", "--dynamic", "--defined-only", "--format=just-symbols", library], text=True
    )
    # The names of symbol versions are listed too, and can clash with nothing.
    functions = set(re.findall(r"^(?!REPRIEVE_)\w+", exported, re.MULTILINE))
    assert functions == set(
        re.findall(r"^(?!typedef)\w.*?\b(reprieve_\w+)\(", HEADER.read_text(), re.M)
    )


def test_the_plugin_links_only_libc():
    headers = subprocess.check_output(
        ["objdump", "--private-headers", BUILD / "spank/spank_reprieve.so"], text=True
    )
    needed = re.findall(r"NEEDED\s+(\S+)", headers)
    assert [name for name in needed if not name.startswith("ld-linux")] == ["libc.so.6"]
