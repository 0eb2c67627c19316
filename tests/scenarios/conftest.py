import json

import pytest

pytest.register_assert_rewrite("harness", "leasing", "runs")

from harness import BUILD, TRAINERS, Training  # noqa: E402
from leasing import Stage  # noqa: E402


def is_sanitized():
    options = json.loads((BUILD / "meson-info/intro-buildoptions.json").read_text())
    return any(o["name"] == "b_sanitize" and o["value"] not in ("none", []) for o in options)


# Python itself is built with no sanitizer, so it cannot load a library that has one.
collect_ignore = ["python"] if is_sanitized() else []


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("both_trainers") and not is_sanitized():
        metafunc.parametrize("language", TRAINERS)


@pytest.fixture
def language():
    return "c"


@pytest.fixture
def training(tmp_path, language):
    made = Training(tmp_path, language)
    yield made
    made.end()
    for output in sorted(tmp_path.glob("output-*.txt"))[-3:]:
        print(f"--- {output.name}\n{output.read_text(errors='replace')}")


@pytest.fixture(params=["run", "redis"])
def backend(request):
    return request.param


@pytest.fixture
def redis_options():
    return ()


@pytest.fixture
def stage(tmp_path, backend, language, redis_options):
    made = Stage(tmp_path, backend, language, redis_options)
    yield made
    made.end()
