"""Fills a folder for contrib/gpu-bundle. It mirrors the checkout, so tests find what they use."""

import json
import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
LIMIT_MIB = 40
SOURCES = [
    "pyproject.toml",
    "contrib/bench/gpu*",
    "runtime/python/reprieve",
    "tests/programs/*.py",
    "tests/scenarios/*.py",
    "tests/scenarios/python/*.py",
]
# Nothing that needs MPICH, such as the CUDA example: that library alone is over the limit.
BUILT = re.compile(
    r"runtime/(command|python)/|tests/(doubles/lib|programs/(?!.*aborter)|unit/gpu/)"
    r"|contrib/bench/.*gpu"
)
PYTEST = ["_pytest", "iniconfig", "packaging", "pluggy", "py", "pygments", "pytest"]
FROM_THE_NODE = re.compile(r"lib(c|m|dl|pthread|rt|gcc_s|cuda|nccl)\.so|ld-linux")


def copy(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__"))
    else:
        shutil.copy(source, target)


def copy_sources(bundle):
    for pattern in SOURCES:
        for path in ROOT.glob(pattern):
            if not re.match(r"test_(?!gpu)|test_gpu_bundle", path.name):
                copy(path, bundle / path.relative_to(ROOT))
    for name in PYTEST:
        spec = find_spec(name)
        path = Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin)
        copy(path, bundle / "site-packages" / path.name)
    copy(ROOT / "contrib/bundle/run", bundle / "run")


def introspect(build, subject):
    return json.loads((build / f"meson-info/intro-{subject}.json").read_text())


def binaries(build):
    for target in introspect(build, "targets"):
        path = Path(target["filename"][0])
        is_linked = target["type"] in ("executable", "shared library", "shared module")
        if is_linked and BUILT.match(str(path.relative_to(build))):
            yield path


def libraries(binary):
    """By soname, with those that they need in turn."""
    listing = subprocess.check_output(["ldd", binary], text=True)
    found = re.findall(r"^\s*(\S+) => (/.*) \(0x", listing, re.MULTILINE)
    return {name: Path(path) for name, path in found if not FROM_THE_NODE.match(name)}


def copy_binary(source, target, bundle):
    """Its new run path replaces the build's, which may lead to the doubles."""
    copy(source, target)
    subprocess.run(["strip", "--strip-debug", target], check=True)
    run_path = "$ORIGIN/" + os.path.relpath(bundle / "lib", target.parent)
    subprocess.run(["patchelf", "--set-rpath", run_path, target], check=True)


def copy_build(build, bundle):
    needed = {}
    for binary in binaries(build):
        # The binding keeps to the stable ABI, and by this name any later Python loads it.
        name = re.sub(r"\.cpython-.*\.so$", ".abi3.so", str(binary.relative_to(build)))
        copy_binary(binary, bundle / "build" / name, bundle)
        needed |= libraries(binary)
    for name, path in needed.items():
        copy_binary(path, bundle / "lib" / name, bundle)
    options = "meson-info/intro-buildoptions.json"  # the scenarios read it
    copy(build / options, bundle / "build" / options)


def main(build, bundle):
    if not any("reprieve:gpu" in test["suite"] for test in introspect(build, "tests")):
        sys.exit(f"gpu-bundle: {build} has no GPU suites; use -Dcuda=enabled -Dtests=enabled")
    if bundle.exists() and (not bundle.is_dir() or any(bundle.iterdir())):
        sys.exit(f"gpu-bundle: {bundle} is in use; name a new or empty folder")
    copy_sources(bundle)
    copy_build(build, bundle)
    size = sum(path.stat().st_size for path in bundle.rglob("*")) / 2**20
    if size >= LIMIT_MIB:
        sys.exit(f"gpu-bundle: {bundle} takes {size:.0f} MiB, and should be under {LIMIT_MIB}")
    print(f"{bundle}: {size:.1f} MiB; copy it to a node with a GPU, and start its `run`")


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
