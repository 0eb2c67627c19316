"""reprieve.load and reprieve.checkpoints."""

import pickle
import sys

import numpy as np
import pytest
import reprieve
import torch
from harness import STOPPED, Training
from reprieve import _numpy_arrays, _tree
from runs import Holder, python, restore, save


@pytest.fixture
def directory(tmp_path):
    """Saves at steps 2 and 4, and the tag "best" in the middle of the second and third steps."""
    weights = torch.zeros(1)
    options = {"config": {"size": 8}, "every": "2steps", "keep": "all"}
    with reprieve.Run(tmp_path, {"weights": weights, "other": Holder(1)}, **options) as run:
        for step in run.steps(4):
            weights += 1
            run.values["last"] = step
            if step in (1, 2):
                run.save(tag="best")
    return tmp_path


def test_checkpoints_are_listed_newest_first(directory):
    found = reprieve.checkpoints(directory)
    assert [(one.step, one.tag) for one in found] == [
        (4, None),
        (2, "best"),
        (2, None),
        (1, "best"),
    ]
    assert found[0].size == (found[0].path / "rank-00000.safetensors").stat().st_size
    assert found[0].time == pytest.approx(found[0].path.stat().st_mtime, abs=3600)
    assert found[0].world_size == 1


def test_load_picks_by_step_tag_folder_and_name(directory):
    own = {"step": 4, "values": {"last": 3}, "config": {"size": 8}}
    assert reprieve.load(directory) == {"weights": 4, "other": 1, "reprieve": own}
    assert reprieve.load(directory, tag="best", only="weights") == {"weights": 3}
    assert reprieve.load(directory, tag="best", step=1, only=["weights"]) == {"weights": 2}
    assert reprieve.load(directory, step=2)["weights"] == 3  # the newer of two
    assert reprieve.load(f"{directory}/latest/")["weights"] == 4
    assert reprieve.load(reprieve.checkpoints(directory)[1].path)["weights"] == 3


@pytest.mark.parametrize(
    ("wish", "message"),
    [
        ({"step": 3}, "no checkpoint of step 3; it has step-000000004"),
        ({"tag": "Best"}, r'the tag "Best".*\(best\)'),
        ({"only": "model"}, "no 'model', only .*'weights'"),
        ({"rank": 1}, "world size of 1: no rank 1"),
        ({"step": -1}, "step: cannot use -1"),
        ({"tag": 2}, "give text"),
    ],
)
def test_load_says_what_there_is_instead(directory, wish, message):
    with pytest.raises(reprieve.Error, match=message):
        reprieve.load(directory, **wish)


def test_a_missing_directory_has_no_checkpoints_and_is_not_created(tmp_path):
    assert reprieve.checkpoints(tmp_path / "new") == []
    with pytest.raises(reprieve.Error, match="new"):
        reprieve.load(tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_damage_is_passed_over_and_leaves_no_trace_in_the_state(directory):
    with (directory / "latest/rank-00000.safetensors").open("r+b") as file:
        file.seek(-1, 2)
        file.write(b"\x55")
    assert reprieve.load(directory)["weights"] == 2
    with pytest.raises(reprieve.DamagedError):
        reprieve.load(directory, step=4)
    state = {"weights": torch.zeros(1), "other": Holder()}
    assert restore(directory, state, config={"size": 8}).values == {"last": 1}
    assert state["weights"] == 2


def test_a_reader_beside_a_run_that_prunes_always_gets_a_whole_checkpoint(tmp_path):
    training = Training(tmp_path, "python")
    launch = training.start("--step-ms", 0, "--set", "every=1steps", "--set", "keep=1", ranks=2)
    try:
        training.await_steps(12)
        seen = {}
        for _ in range(100_000):
            loaded = reprieve.load(training.directory, rank=1)
            assert seen.setdefault(loaded["reprieve"]["step"], loaded) == loaded
            assert not any(one.damage for one in reprieve.checkpoints(training.directory))
            if len(seen) == 100:
                break
        assert sorted(seen) == list(seen) and len(seen) == 100
        launch.ranks[0].terminate()
        assert launch.wait() == [STOPPED] * 2
    finally:
        training.end()


def test_loading_unpickles_and_evaluates_nothing(tmp_path):
    save(tmp_path, values={"it": [np.ones(2, "i1,f4"), np.float32(1), pickle.dumps(print), 7**99]})
    script = """
        import sys, reprieve
        reprieve.load(sys.argv[1])  # for the imports
        watched = ("pickle.find_class", "exec", "compile", "marshal.loads", "import")
        sys.addaudithook(lambda event, _: event in watched and print(event))
        print(len(reprieve.load(sys.argv[1])["reprieve"]["values"]["it"]))
    """
    assert python(script, tmp_path).stdout == "4\n"


@pytest.mark.parametrize("node", [["this.s", "x"], ["eval", "1"], ["torch.dtype", "load"]])
def test_a_stored_name_is_never_imported_or_called(tmp_path, monkeypatch, node):
    monkeypatch.setitem(_tree._ENCODERS, Holder, lambda *_: node)
    save(tmp_path, values={"it": Holder()})
    with pytest.raises(reprieve.MismatchError, match="unknown|lacks"):
        reprieve.load(tmp_path)
    assert "this" not in sys.modules


def test_stored_bytes_are_never_taken_for_numpys_objects(tmp_path, monkeypatch):
    monkeypatch.setattr(_numpy_arrays, "_describe_dtype", lambda *_: "|O")
    save(tmp_path, values={"it": np.zeros((1, 8), "u1")})
    with pytest.raises(reprieve.MismatchError, match="not plain data"):
        reprieve.load(tmp_path)
