"""reprieve.cuda against the driver's double or, with REPRIEVE_REAL_GPU=1, a real GPU."""

import os
import subprocess
import sys

import pytest
import stream_scenes
from harness import BUILD, PATIENCE, clean_environment

DOUBLES = BUILD / "tests/doubles"
IS_REAL = os.environ.get("REPRIEVE_REAL_GPU") == "1"
ON_DOUBLE = {"LD_LIBRARY_PATH": DOUBLES}
DRIVER = {} if IS_REAL else ON_DOUBLE
HAS_DOUBLE = (DOUBLES / "libcuda.so.1").exists()
needs_double = pytest.mark.skipif(not HAS_DOUBLE, reason="built without the CUDA Toolkit")
needs_driver = pytest.mark.skipif(
    not (IS_REAL or HAS_DOUBLE), reason="built without the CUDA Toolkit"
)

REFUSED = """
import reprieve
from reprieve import cuda

assert not cuda.available()
for call in (cuda.done, lambda s: cuda.add_callback(s, print), lambda s: cuda.copy(1, b"a", s)):
    try:
        call(0)
    except reprieve.GpuError as error:
        print(error)
"""

TENSORS = """
import sys, torch
from reprieve import cuda

device = sys.argv[1]
stream = torch.cuda.Stream() if device == "cuda" else 0
out = torch.arange(1000.0)
middle, back = torch.empty(1000, device=device), torch.zeros(1000)
cuda.copy(middle, out, stream)
assert cuda.copy(back, middle, stream).wait(60) is stream and torch.equal(back, out)
if device == "cuda":
    assert cuda.done(torch.cuda.default_stream()).wait(60) == torch.cuda.default_stream()
"""


def python(*arguments, **environment):
    result = subprocess.run(
        [sys.executable, *arguments],
        env=clean_environment(**environment),
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        check=False,
    )
    assert result.returncode == 0, result.stderr
    return result


@needs_driver
@pytest.mark.parametrize("scene", stream_scenes.SCENES)
def test_scene(scene):
    assert "Exception" not in python(stream_scenes.__file__, scene, **DRIVER).stderr


@needs_driver
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_tensors_are_copied(device):
    if device == "cuda" and not IS_REAL:
        pytest.skip("needs a GPU")
    python("-c", TENSORS, device, **DRIVER)


@needs_double
@pytest.mark.parametrize(
    ("setting", "cause"),
    [({"DOUBLE_CUDA_VERSION": 11080}, "too old"), ({"DOUBLE_CUDA_DEVICES": 0}, "no CUDA-capable")],
)
def test_calls_say_why_a_driver_will_not_do(setting, cause):
    assert python("-c", REFUSED, **ON_DOUBLE, **setting).stdout.count(cause) == 3


def test_calls_say_that_there_is_no_driver(tmp_path):
    (tmp_path / "libcuda.so.1").touch()  # hides any that the node has
    cause = "no NVIDIA driver" if IS_REAL or HAS_DOUBLE else "no GPU support"
    assert python("-c", REFUSED, LD_LIBRARY_PATH=tmp_path).stdout.count(cause) == 3
