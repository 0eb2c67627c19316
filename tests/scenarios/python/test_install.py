"""What `pip install .` gives, away from the checkout."""

import os
import shutil
import signal
import subprocess
import sys
import venv

import pytest
from harness import ROOT, STOPPED, Training, clean_environment


def call(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def installed(tmp_path):
    """A fresh environment. The build's tools are those of the tests, so nothing is fetched."""
    source, target = tmp_path / "source", tmp_path / "an environment"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "shared"))
    (tmp_path / "poison/slurm").mkdir(parents=True)
    unwanted = ["slurm/spank.h", "slurm/slurm.h"] + ([] if shutil.which("nvcc") else ["cuda.h"])
    for header in unwanted:
        (tmp_path / "poison" / header).write_text("#error this header may be missing\n")
    pip = [sys.executable, "-m", "pip", "--no-cache-dir", "--disable-pip-version-check"]
    options = ["--no-index", "--no-deps", "--no-build-isolation", "--wheel-dir", tmp_path]
    tools = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    call(
        *pip,
        "wheel",
        *options,
        source,
        env=clean_environment(CPATH=tmp_path / "poison", PATH=tools),
    )
    shutil.rmtree(source)
    venv.create(target)
    (wheel,) = tmp_path.glob("*.whl")
    call(*pip, "--python", target / "bin/python", "install", "--no-index", wheel, env={})
    return target


def test_the_package_has_the_library_the_binding_and_the_command(installed, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH")
    monkeypatch.chdir(tmp_path)
    python, command = installed / "bin/python", installed / "bin/reprieve"
    script = "import reprieve; print(reprieve.__version__, open('/proc/self/maps').read())"
    version, *maps = call(python, "-c", script).splitlines()
    assert call(command, "--version").split() == ["reprieve", version.split()[0]]
    libraries = [line for line in maps if "libreprieve" in line]
    assert libraries and all(str(installed) in line for line in libraries)

    (packages,) = installed.glob("lib/*/site-packages")
    sources = ROOT / "runtime/python"
    for path in sources.rglob("*"):
        if path.suffix in (".py", ".pyi", ".typed"):
            assert (packages / path.relative_to(sources)).exists()

    training = Training(tmp_path / "training")
    training.program = [python, shutil.copy(ROOT / "tests/programs/trainer.py", tmp_path)]
    try:
        launch = training.start(prefix=[command, "run", "--"])
        training.await_steps()
        call(command, "save", training.directory)
        launch.signal(0, signal.SIGTERM)
        assert launch.wait() == [STOPPED]
        assert "not a Slurm job, so nothing will requeue it" in launch.output
        training.finish()
        training.run()
        training.assert_exact()
    finally:
        training.end()
