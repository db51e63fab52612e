import os
import threading
import time
from contextlib import closing

import pytest

from hubbub.runtime.local import LocalTeam
from hubbub.training.feed import Feed


class Counter:
    """Its weights are the number of items applied, so each item can tell its own staleness."""

    def __init__(self, pause=0.0):
        self.applied, self.lags, self.threads, self._pause = [], [], set(), pause

    def snapshot(self):
        applied = len(self.applied)
        return lambda: applied

    def learn(self, minibatch):
        time.sleep(self._pause)
        item, weights = minibatch
        self.lags.append(len(self.applied) - weights)
        self.applied.append(item)
        self.threads.add(threading.current_thread())


def feed(team, learner, staleness, before=lambda item: None, mix=None):
    def produce(weights, item):
        before(item)
        return [(item, weights)], item

    return Feed(
        team, produce, learner, size_of=lambda _: 1, load=lambda i: i, staleness=staleness, mix=mix
    )


@pytest.fixture(scope="module")
def team():
    with LocalTeam(3) as team:
        yield team


@pytest.mark.parametrize("bound", [0, 1, 6])
def test_each_item_is_applied_once_and_never_staler_than_the_bound(team, bound):
    learner = Counter(pause=0.002)
    running = feed(team, learner, bound)
    assert list(running.run(range(60))) == learner.applied
    assert sorted(learner.applied) == list(range(60))
    assert max(learner.lags) == running.statistics.most_staleness <= bound
    assert (max(learner.lags) > 0) == (bound == 6)
    assert learner.threads == {threading.current_thread()}


@pytest.mark.parametrize("bound", [0, 3, 12])
def test_mixing_across_workers_keeps_the_bound(team, bound):
    learner, groups = Counter(pause=0.002), []
    running = feed(team, learner, bound, mix=lambda group: groups.append(group) or group[::-1])
    assert sorted(running.run(range(60))) == sorted(learner.applied) == list(range(60))
    assert max(learner.lags) <= running.statistics.most_staleness <= bound
    assert max(map(len, groups)) == {0: 1, 3: 2, 12: 3}[bound]


def test_weights_that_cross_a_network_are_copied_seldom(team, monkeypatch):
    monkeypatch.setattr(team, "remote", True)
    learner, copies = Counter(pause=0.002), []
    learner.snapshot = lambda: copies.append(len(learner.applied)) or Counter.snapshot(learner)
    assert sorted(feed(team, learner, 36).run(range(45))) == list(range(45))
    assert copies == [0, 10, 20, 30, 40] and 9 <= max(learner.lags) <= 36


def test_a_slow_worker_holds_no_one_up_and_its_stale_work_is_made_again(team, tmp_path):
    def dawdle(item):
        while item == 0 and not (tmp_path / "go").exists():
            time.sleep(0.01)

    learner = Counter()
    running = feed(team, learner, 6, dawdle)
    for _ in running.run(range(30)):
        if len(learner.applied) == 29:
            (tmp_path / "go").touch()
    assert learner.applied[-1] == 0 and max(learner.lags) <= 6
    assert running.statistics.redone >= 1


def test_workers_run_only_a_bounded_way_ahead_of_the_trainer(team):
    learner = Counter(pause=0.01)
    list(feed(team, learner, 10**6).run(range(40)))
    assert max(learner.lags) <= len(team.ranks) + 3


def test_a_dead_workers_item_is_made_by_another(tmp_path):
    def die_once(item):
        if item == 5 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)

    with LocalTeam(2) as team:
        assert sorted(feed(team, Counter(), 8, die_once).run(range(12))) == list(range(12))


def test_an_item_that_kills_its_workers_is_named_and_the_rest_is_learnt(team, caplog):
    running = feed(team, Counter(), 8, lambda item: item == 5 and os._exit(1))
    assert sorted(running.run(range(8))) == [0, 1, 2, 3, 4, 6, 7]
    assert "setting aside 5: it was in the hands of 3 workers" in caplog.text


def test_an_error_on_either_side_ends_the_exchange_thread_and_spares_the_team(team):
    with pytest.raises(ZeroDivisionError):
        list(feed(team, Counter(), 8, lambda item: 1 / (item - 3)).run(range(20)))
    with closing(feed(team, Counter(), 8).run(range(20))) as reports:
        next(reports)
    assert not any(thread.name == "hubbub-exchange" for thread in threading.enumerate())
    assert sorted(feed(team, Counter(), 8).run(range(20))) == list(range(20))
