import json

import pytest

from hubbub import HubbubError
from hubbub.training.checkpoints import Checkpoints
from hubbub.training.run import open_run


def go(path, first=1, second=1, redo=False, fail=False):
    """The stages that had to be made, and what each found in its folder."""
    made = {}

    def make(folder):
        made[folder.name] = [entry.name for entry in folder.iterdir()]
        (folder / "file").touch()
        run.record(value=second)
        if fail and folder.name == "b":
            raise KeyboardInterrupt
        return folder.name

    with open_run(path, "task", redo=redo) as run:
        assert run.stage("a", {"first": first}, make) == "a"
        assert run.stage("b", {"section": {"second": second}}, make, precious=True) == "b"
    return made


def test_an_interrupted_stage_resumes_and_finished_ones_stay_even_if_moved(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        go(tmp_path / "run", fail=True)
    assert go(tmp_path / "run") == {"b": ["file"]}
    assert go((tmp_path / "run").rename(tmp_path / "moved")) == {}


def test_changed_inputs_restart_an_unfinished_run(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        go(tmp_path, fail=True)
    assert go(tmp_path, first=2) == {"a": [], "b": []}


def test_a_stage_with_a_checkpoint_is_not_restarted_unasked(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        go(tmp_path, fail=True)
    Checkpoints(tmp_path / "stages/b").save({}, {})
    with pytest.raises(HubbubError, match="first changed"):
        go(tmp_path, first=2)


def test_what_a_cut_attempt_recorded_is_not_repeated(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        go(tmp_path, fail=True)
    with (metrics := tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"stage": "b", "ti')
    go(tmp_path)
    assert [json.loads(line)["stage"] for line in metrics.read_text().splitlines()] == ["a", "b"]


def test_a_trained_model_is_replaced_only_on_request(tmp_path):
    go(tmp_path)
    with pytest.raises(HubbubError, match=r"section\.second changed .* --redo"):
        go(tmp_path, second=2)
    assert go(tmp_path) == {}
    assert go(tmp_path, second=2, redo=True) == {"b": []}
    lines = (tmp_path / "metrics.jsonl").read_text().splitlines()
    assert [line[-2] for line in lines] == ["1", "2"]


def test_a_folder_in_use_or_of_other_files_is_refused(tmp_path):
    with open_run(tmp_path / "run", "task"), pytest.raises(HubbubError, match="another command"):
        go(tmp_path / "run")
    with pytest.raises(HubbubError, match="is not a run"):
        go(tmp_path)


def test_a_stage_goes_on_when_it_may_grow_and_starts_again_when_it_shrinks(tmp_path):
    def files_found(epochs):
        def make(folder):
            (folder / str(epochs)).touch()
            return sorted(entry.name for entry in folder.iterdir())

        with open_run(tmp_path, "task") as run:
            return run.stage("a", {}, make, growing={"epochs": epochs})

    assert [files_found(epochs) for epochs in (2, 3, 3, 1)] == [
        ["2"],
        ["2", "3"],
        ["2", "3"],
        ["1"],
    ]
