"""contrib/gpu-bundle's folder works when moved, with nothing from the checkout or the build."""

import re
import subprocess
import sys
import venv

import pytest
from harness import BUILD, ROOT, clean_environment

pytestmark = pytest.mark.skipif(
    not (BUILD / "tests/doubles").exists(), reason="built without the CUDA Toolkit"
)


def call(*command, **variables):
    environment = clean_environment(**variables)
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)


def pack(folder):
    return call(ROOT / "contrib/gpu-bundle", folder, REPRIEVE_BUILD=BUILD)


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    result = pack(folder / "packed")
    assert result.returncode == 0, result.stderr
    return (folder / "packed").rename(folder / "on a node")


def test_every_suite_passes_against_the_doubles(bundle):
    assert sum(path.stat().st_size for path in bundle.rglob("*")) < 40 << 20
    result = call(bundle / "run", "--doubles", "c")
    assert result.returncode == 0, result.stdout + result.stderr
    suites = {path.stem.removeprefix("test_") for path in ROOT.glob("tests/unit/gpu/test_*.c")}
    assert set(re.findall(r"^== gpu_(\w+)", result.stdout, re.MULTILINE)) == suites


def test_only_libc_comes_from_this_machine_and_no_path_leads_to_the_doubles(bundle):
    for binary in (*bundle.glob("build/**/gpu_*"), *bundle.glob("build/**/*.so")):
        listing = call("ldd", binary, LD_LIBRARY_PATH="").stdout
        assert "not found" not in listing
        for name, path in re.findall(r"(\S+) => (/.*) \(0x", listing):
            assert "doubles" not in path
            assert path.startswith(str(bundle)) or re.match(r"lib(c|m|dl|pthread|rt)\.so", name)


def test_it_brings_pytest_and_a_binding_for_any_later_python(bundle, tmp_path):
    venv.create(tmp_path)
    probe = bundle / "tests/scenarios/python/test_probe.py"
    probe.write_text("def test_check():\n    import reprieve\n")
    result = call(bundle / "run", "--doubles", "python", probe, PYTHON=tmp_path / "bin/python")
    assert result.returncode == 0, result.stdout + result.stderr
    assert [path.name for path in bundle.glob("build/runtime/python/*.so")] == ["_reprieve.abi3.so"]


def test_a_failure_is_named(bundle):
    result = call(bundle / "run", "c", "absent", PYTHON=sys.executable)
    assert result.returncode == 1
    assert "failed: gpu_absent" in result.stdout


def test_a_folder_in_use_is_left_alone(tmp_path):
    (tmp_path / "run").write_text("mine")
    assert "name a new or empty folder" in pack(tmp_path).stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
