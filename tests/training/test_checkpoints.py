import resource
import signal

import numpy as np
import pytest

from hubbub import HubbubError
from hubbub.base.stopping import signals_delayed
from hubbub.training import checkpoints
from hubbub.training.checkpoints import Checkpoints


@pytest.fixture
def newest(tmp_path):
    for number in (1, 2, 3):
        Checkpoints(tmp_path).save({"values": np.full(999, number)}, {"number": number})
    return tmp_path / "checkpoint.safetensors"


def number_in(folder):
    arrays, notes = Checkpoints(folder).load()
    assert (arrays["values"] == notes["number"]).all()
    return notes["number"]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda content: b"",
        lambda content: content[:-1],
        lambda content: content[:-500] + bytes(500),
        lambda content: content.replace(b'number\\": 3', b'number\\": 4'),
    ],
)
def test_a_damaged_checkpoint_gives_way_to_the_one_before(newest, spoil, caplog):
    assert number_in(newest.parent) == 3
    newest.write_bytes(spoil(newest.read_bytes()))
    assert number_in(newest.parent) == 2
    assert "is damaged" in caplog.text
    Checkpoints(newest.parent).save({}, {})
    newest.write_bytes(b"torn again")
    assert number_in(newest.parent) == 2


def test_a_write_that_finds_no_room_leaves_the_last_checkpoint(newest):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 22, limits[1]))
    try:
        with pytest.raises(HubbubError, match="make room"):
            Checkpoints(newest.parent).save({"values": np.zeros(1 << 20)}, {})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert number_in(newest.parent) == 3
    assert len(list(newest.parent.iterdir())) == 2


def test_a_newer_format_is_refused_and_left_alone(newest, monkeypatch):
    monkeypatch.setattr(checkpoints, "_VERSION", 0)
    with pytest.raises(HubbubError, match="upgrade Hubbub"):
        Checkpoints(newest.parent).load()
    assert newest.exists()


def test_a_signal_waits_for_the_checkpoint_but_a_second_does_not(tmp_path):
    kept, reached = Checkpoints(tmp_path), []
    with pytest.raises(KeyboardInterrupt), signals_delayed():
        reached.append(kept.due())
        signal.raise_signal(signal.SIGINT)
        reached.append(kept.due())
        kept.save({}, {"saved": True})
        reached.append("the end")
    assert reached == [False, True] and kept.load() == ({}, {"saved": True})
    with pytest.raises(KeyboardInterrupt), signals_delayed():
        for _ in range(2):
            signal.raise_signal(signal.SIGINT)
        reached.clear()
    assert reached
