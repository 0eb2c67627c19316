"""Both shared objects are loaded into other people's processes, and must bring no surprises."""

import re
import subprocess

from harness import BUILD, COMMAND, ROOT

HEADERS = list((ROOT / "runtime/include").glob("*.h"))
LIBRARY = BUILD / "runtime/run/libreprieve.so"


def needed_by(binary):
    headers = subprocess.check_output(["objdump", "--private-headers", binary], text=True)
    return re.findall(r"NEEDED\s+(\S+)", headers)


def test_the_library_exports_its_headers_and_nothing_else():
    exported = subprocess.check_output(
        ["nm", "--dynamic", "--defined-only", "--format=just-symbols", LIBRARY], text=True
    )
    # The names of symbol versions are listed too, and can clash with nothing.
    functions = set(re.findall(r"^(?!REPRIEVE_)\w+", exported, re.MULTILINE))
    declared = "".join(header.read_text() for header in HEADERS)
    assert functions == set(re.findall(r"^(?!typedef)\w.*?\b(reprieve_\w+)\(", declared, re.M))


def test_nothing_that_is_installed_links_cuda_or_nccl():
    for binary in (LIBRARY, COMMAND, *BUILD.glob("runtime/python/_reprieve*.so")):
        assert not [name for name in needed_by(binary) if name.startswith(("libcuda", "libnccl"))]


def test_the_doubles_are_not_installed():
    assert "tests/doubles" not in (BUILD / "meson-info/intro-installed.json").read_text()


def test_the_plugin_links_only_libc():
    needed = needed_by(BUILD / "spank/spank_reprieve.so")
    assert [name for name in needed if not name.startswith("ld-linux")] == ["libc.so.6"]
