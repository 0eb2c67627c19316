import pytest

pytest.register_assert_rewrite("harness")

from harness import Training  # noqa: E402


@pytest.fixture
def training(tmp_path):
    made = Training(tmp_path)
    yield made
    made.end()
    for output in sorted(tmp_path.glob("output-*.txt"))[-3:]:
        print(f"--- {output.name}\n{output.read_text(errors='replace')}")
