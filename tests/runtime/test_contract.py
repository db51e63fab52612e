"""What every back end of ``Team`` must do."""

import os
import signal
import threading
import time

import numpy as np
import pytest

from hubbub import HubbubError
from hubbub.runtime.local import LocalTeam
from hubbub.runtime.mapping import batches, parallel_map
from hubbub.runtime.pool import WorkPool
from hubbub.runtime.team import Departure


@pytest.fixture(params=[LocalTeam])
def team(request):
    with request.param(2) as team:
        yield team


def call(team, rank, task, argument=None):
    team.submit(rank, -1, task, argument)
    (answer,) = team.events(60)
    assert answer.error is None
    return answer.value


def drain(pool, task):
    answers = []
    while pool:
        while pool.waiting and (rank := pool.free_worker()) is not None:
            pool.lend(rank, task, lambda item: item)
        answers += pool.answers()
    return answers


def test_map_keeps_order_when_answers_do_not(team):
    def slow_at_first(context, item):
        time.sleep(0.3 * (item == 0))
        return context * item

    results = list(parallel_map(team, slow_at_first, np.arange(3), range(40)))
    np.testing.assert_array_equal(results, np.outer(range(40), range(3)))


def test_map_reads_only_a_few_items_ahead(team):
    items = iter(range(1000))
    assert next(parallel_map(team, lambda _, item: item, None, items)) == 0
    assert next(items) < 40


def test_arrays_of_any_layout_arrive_whole_and_writable(team):
    matrix = np.arange(12.0).reshape(3, 4)
    arrays = [matrix, matrix.T, matrix[:, ::2], np.zeros(0), np.arange(1_000_001, dtype=np.int8)]
    for sent, back in zip(arrays, call(team, 0, lambda _, value: value, arrays), strict=True):
        np.testing.assert_array_equal(back, sent, strict=True)
        assert back.flags.writeable


def test_error_in_a_task_is_raised_and_the_team_goes_on(team):
    with pytest.raises(ZeroDivisionError):
        list(parallel_map(team, lambda _, item: 1 / item, None, [1, 0, 2, 3, 4]))
    assert list(parallel_map(team, lambda _, item: -item, None, range(5))) == [0, -1, -2, -3, -4]


def test_tasks_see_the_newest_published_value_even_on_a_late_joiner(team):
    for version in range(500):
        team.publish("weights", np.full(4, version))
    for rank in (0, 1, team.add()):
        assert call(team, rank, lambda worker, _: worker.newest("weights")[0]) == 499


def test_mail_goes_between_any_two_workers(team):
    late = team.add()
    assert call(team, 0, lambda worker, _: worker.peers()) == [1, late]
    for sender, receiver in ((0, 1), (1, late), (late, 0)):
        assert call(team, sender, lambda worker, to: worker.send(to, f"for {to}"), receiver)
        assert call(team, receiver, lambda w, _: w.receive(30)) == (sender, f"for {receiver}")
    assert call(team, 0, lambda worker, _: worker.receive()) is None


def test_sending_never_waits_for_a_frozen_or_dead_peer(team):
    def flood(worker, _):
        return [worker.send(1, number) for number in range(2000)]

    victim = call(team, 1, lambda *_: os.getpid())
    os.kill(victim, signal.SIGSTOP)
    delivered = call(team, 0, flood)
    assert delivered[0]
    assert not delivered[-1]
    os.kill(victim, signal.SIGKILL)
    (event,) = team.events(60)
    assert isinstance(event, Departure)
    assert not any(call(team, 0, flood))


def test_a_frozen_worker_can_be_ended(team):
    os.kill(call(team, 1, lambda *_: os.getpid()), signal.SIGSTOP)
    team.end(1, "it froze")
    assert team.events(60) == [Departure(1, "it froze")]
    assert team.ranks == [0]


def test_wake_interrupts_waiting(team):
    threading.Timer(0.05, team.wake).start()
    assert team.events() == []


def test_items_of_a_dead_worker_are_done_by_others_exactly_once(team):
    def fatal_to_worker_0(worker, item):
        if worker.rank == 0:
            os._exit(3)
        time.sleep(0.02)
        return item

    pool = WorkPool(team)
    pool.add(range(20))
    assert sorted(value for _, value in drain(pool, fatal_to_worker_0)) == list(range(20))
    assert team.ranks == [1, 2]


def test_item_that_kills_every_worker_ends_the_map(team):
    with pytest.raises(HubbubError, match=r"workers in a row died.*status 3"):
        list(parallel_map(team, lambda *_: os._exit(3), None, [0]))


def test_answer_to_a_recalled_lease_is_ignored(team):
    pool = WorkPool(team)
    pool.add(["item"])
    pool.recall(pool.lend(0, lambda *_: "late", str))
    assert [value for _, value in drain(pool, lambda *_: "in time")] == ["in time"]


def test_pool_prefers_the_worker_that_holds_the_data(team):
    pool = WorkPool(team, data_of=lambda item: item)
    pool.add("ab")
    assert [pool.lend(rank, lambda *_: None, str).item for rank in (0, 1)] == ["a", "b"]
    pool.add("acb")
    assert [pool.lend(1, lambda *_: None, str).item for _ in range(3)] == ["b", "c", "a"]


def test_batches_stay_within_their_size_unless_one_item_exceeds_it():
    assert list(batches([2, 3, 9, 1, 4, 1], float, 5)) == [[2, 3], [9], [1, 4], [1]]
