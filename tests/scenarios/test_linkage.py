"""The shared objects are loaded into other people's processes, and must bring no surprises."""

import re
import subprocess

from harness import BUILD, COMMAND, ROOT

HEADERS = list((ROOT / "runtime/include").glob("*.h"))
LIBRARY = BUILD / "runtime/run/libreprieve.so"
PLUGIN = BUILD / "spank/spank_reprieve.so"


def needed_by(binary):
    headers = subprocess.check_output(["objdump", "--private-headers", binary], text=True)
    return re.findall(r"NEEDED\s+(\S+)", headers)


def exported_by(binary):
    """As NAME@@VERSION. The versions' own names are left out, since they can clash with nothing."""
    command = ["nm", "--dynamic", "--defined-only", "--format=just-symbols", binary]
    names = subprocess.check_output(command, text=True).split()
    return {name for name in names if not re.fullmatch(r"REPRIEVE_[\d.]+", name)}


def listed_in(version_script):
    nodes = re.findall(r"^(\S*) ?{\nglobal:(.*?)(?:local:|})", version_script, re.M | re.S)
    return {
        name + (version and f"@@{version}")
        for version, names in nodes
        for name in re.findall(r"(\S+);", names)
    }


def test_the_library_exports_its_versioned_list_which_is_what_its_headers_declare():
    exported = exported_by(LIBRARY)
    assert exported == listed_in((ROOT / "runtime/run/exports.map").read_text())
    declared = "".join(header.read_text() for header in HEADERS)
    functions = re.findall(r"^(?!typedef)\w.*?\b(reprieve_\w+)\(", declared, re.M)
    assert {name.split("@@REPRIEVE_")[0] for name in exported} == set(functions)


def test_the_plugin_exports_its_list_which_has_every_hook():
    exported = exported_by(PLUGIN)
    assert exported == listed_in((ROOT / "spank/plugin/exports.map").read_text())
    source = "".join(path.read_text() for path in ROOT.glob("spank/plugin/*.c"))
    hooks = set(re.findall(r"^int (slurm_spank_\w+)\(", source, re.M))
    identity = {"plugin_name", "plugin_type", "plugin_version", "spank_plugin_version"}
    assert exported == hooks | identity


def test_the_extension_exports_only_its_entry_point():
    (extension,) = BUILD.glob("runtime/python/_reprieve*.so")
    assert exported_by(extension) == {"PyInit__reprieve"}


def test_nothing_that_is_installed_links_cuda_or_nccl():
    for binary in (LIBRARY, COMMAND, *BUILD.glob("runtime/python/_reprieve*.so")):
        assert not [name for name in needed_by(binary) if name.startswith(("libcuda", "libnccl"))]


def test_the_doubles_are_not_installed():
    assert "tests/doubles" not in (BUILD / "meson-info/intro-installed.json").read_text()


def test_the_plugin_links_only_libc():
    needed = needed_by(PLUGIN)
    assert [name for name in needed if not name.startswith("ld-linux")] == ["libc.so.6"]
