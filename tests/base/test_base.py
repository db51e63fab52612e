import numpy as np
import pytest

from hubbub import HubbubError
from hubbub.asr.settings import TrainSettings
from hubbub.base.config import dump_settings, load_settings
from hubbub.base.files import atomic_file, check_stamp, stamp
from hubbub.base.interning import Interner
from hubbub.base.progress import printable
from hubbub.base.text import lines


def test_overrides_beat_the_file_which_beats_defaults(tmp_path):
    (path := tmp_path / "c.yaml").write_text("ce:\n  rate: 1e-4\n  epochs: 3\nsequence:\n")
    settings = load_settings(TrainSettings, path, ["ce.epochs=5", "inputs.context=[-1, 0, 2]"])
    assert (settings.ce.rate, settings.ce.epochs) == (1e-4, 5)
    assert settings.inputs.context == (-1, 0, 2)
    assert settings.sequence == TrainSettings().sequence


def test_dumped_settings_load_unchanged(tmp_path):
    settings = load_settings(TrainSettings, None, ["inputs.context=3"])
    (path := tmp_path / "c.yaml").write_text(dump_settings(settings))
    assert load_settings(TrainSettings, path) == settings


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("ce.epocs=3", "did you mean 'ce.epochs'"),
        ("ce.epochs=0", "ce.epochs cannot be 0"),
        ("ce.rate=.nan", "ce.rate cannot be nan"),
        ("ce.epochs", "there is no '='"),
        ("inputs.context=[2, 1]", "increasing order"),
        ("inputs.context=-1", "inputs.context cannot be -1"),
        ("inputs.context=[0, 100000]", "inputs.context cannot be"),
    ],
)
def test_a_bad_setting_is_named(override, message):
    with pytest.raises(HubbubError, match=message):
        load_settings(TrainSettings, None, [override])


def test_a_repeated_key_is_refused_with_its_line(tmp_path):
    (path := tmp_path / "c.yaml").write_text("seed: 1\nseed: 2\n")
    with pytest.raises(HubbubError, match=r"c\.yaml:2: 'seed' is given twice"):
        load_settings(TrainSettings, path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_text_reads_alike_however_it_was_saved(tmp_path, encoding, ending):
    (path := tmp_path / "t").write_bytes(ending.join(["a é ", "", "b"]).encode(encoding))
    assert list(lines(path)) == [(1, "a é"), (3, "b")]


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (path := tmp_path / "f").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_file(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert [(entry.name, entry.read_text()) for entry in tmp_path.iterdir()] == [("f", "old")]


def test_a_newer_format_is_refused(tmp_path):
    with pytest.raises(HubbubError, match="upgrade Hubbub"):
        check_stamp(tmp_path, stamp("kind", 2), "kind", 1)


def test_control_characters_cannot_reach_the_terminal():
    assert printable("a\x1b[2Jb") == "a\\x1b[2Jb"


def test_strings_are_numbered_as_a_dict_would():
    interner, plain, rng = Interner(), {}, np.random.default_rng(0)
    for size in (0, 1, 50, 3000, 7, 20_000):
        names = ["é" * (n % 3) + str(n)[: n % 6] for n in rng.integers(99_999, size=size).tolist()]
        assert interner.numbers(names).tolist() == [plain.setdefault(n, len(plain)) for n in names]
