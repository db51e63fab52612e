"""What every back end of ``Team`` must do. test_cluster.py runs this file again, on Ray."""

import os
import signal
import threading
import time

import numpy as np
import pytest

from hubbub import HubbubError
from hubbub.runtime.faults import Faults
from hubbub.runtime.machines import Machines
from hubbub.runtime.mapping import batches, parallel_map
from hubbub.runtime.pool import WorkPool
from hubbub.runtime.team import Departure
from hubbub.runtime.wire import Bf16, Cached

MACHINES = Machines(os.environ.get("HUBBUB_TEST_CLUSTER"))


@pytest.fixture(scope="module")
def lasting():
    with MACHINES.team(2) as team:
        yield team


@pytest.fixture
def team(lasting):
    """Two idle workers, whatever the last test did to them."""
    yield lasting
    lasting.faults = Faults()
    while +lasting.owed or len(lasting.ranks) != 2:
        for rank in lasting.ranks[2:]:
            lasting.end(rank, "it is not needed")
        if lasting.size < 2:
            lasting.add()
        lasting.events(0.2)


def one_more(team):
    rank = team.add()
    while rank not in team.ranks:
        assert not team.events(60)
    return rank


def next_event(team):
    while not (events := team.events(60)):
        pass
    (event,) = events
    return event


def pid_of(team, rank):
    return call(team, rank, lambda *_: os.getpid())


def call(team, rank, task, argument=None):
    team.submit(rank, -1, task, argument)
    answer = next_event(team)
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
    for sent, back in zip(
        arrays, call(team, team.ranks[0], lambda _, value: value, arrays), strict=True
    ):
        np.testing.assert_array_equal(back, sent, strict=True)
        assert back.flags.writeable


def test_error_in_a_task_is_raised_and_the_team_goes_on(team):
    with pytest.raises(ZeroDivisionError):
        list(parallel_map(team, lambda _, item: 1 / item, None, [1, 0, 2, 3, 4]))
    assert list(parallel_map(team, lambda _, item: -item, None, range(5))) == [0, -1, -2, -3, -4]


def test_tasks_see_the_newest_published_value_even_on_a_late_joiner(team):
    for version in range(500):
        team.publish("weights", np.full(4, version))
    for rank in (*team.ranks, one_more(team)):
        assert call(team, rank, lambda worker, _: worker.newest("weights")[0]) == 499


def test_tasks_and_letters_keep_their_order_whatever_their_size(team):
    (first, second), sizes = team.ranks, [200_000, 1] * 3
    for ticket, size in enumerate(sizes):
        team.submit(first, ticket, lambda worker, rows: worker.send(second, rows), np.ones(size))
    answers = []
    while len(answers) < len(sizes):
        answers += team.events(60)
    assert all(answer.value for answer in answers)
    assert call(team, second, lambda w, _: [len(w.receive(30)[1]) for _ in sizes]) == sizes


def test_bf16_values_and_cached_data_save_bytes_only_between_machines(team):
    rank, loads, weights = team.ranks[0], [], np.random.default_rng(0).random((64, 64), "f4")
    for collection in "aab":
        cached = Cached(collection, 7, lambda: loads.append(1) or weights)
        found = call(team, rank, lambda _, rows: Bf16((rows.__imul__(2), np.arange(9))), cached)
        np.testing.assert_allclose(found.value[0], 2 * weights, rtol=2**-8 * team.remote)
        np.testing.assert_array_equal(found.value[1], np.arange(9), strict=True)
    assert np.array_equal(found.value[0], 2 * weights) != team.remote
    assert len(loads) == (2 if team.remote else 3)


def test_mail_goes_between_any_two_workers(team):
    first, second, late = *team.ranks, one_more(team)
    assert call(team, first, lambda worker, _: worker.peers()) == [second, late]
    for sender, receiver in ((first, second), (second, late), (late, first)):
        assert call(team, sender, lambda worker, to: worker.send(to, f"for {to}"), receiver)
        assert call(team, receiver, lambda w, _: w.receive(30)) == (sender, f"for {receiver}")
    assert call(team, first, lambda worker, _: worker.receive()) is None


def test_sending_never_waits_for_a_frozen_or_dead_peer(team):
    first, second = team.ranks

    def flood(worker, _):
        return [worker.send(second, number) for number in range(2000)]

    os.kill(pid_of(team, second), signal.SIGSTOP)
    delivered = call(team, first, flood)
    assert delivered[0]
    assert not delivered[-1]
    team.end(second, "it froze")
    assert next_event(team) == Departure(second, "it froze")
    assert team.ranks == [first]
    assert not any(call(team, first, flood))


def test_a_frozen_worker_is_ended_and_a_long_task_is_not(team):
    busy, frozen = team.ranks
    pid_of(team, busy)
    os.kill(pid_of(team, frozen), signal.SIGSTOP)
    team.faults = Faults(timeout=1)
    for rank in team.ranks:
        team.submit(rank, rank, lambda *_: time.sleep(3), None)
    departure = next_event(team)
    assert departure.rank == frozen and "silent for 1 s" in departure.cause
    assert next_event(team).ticket == busy


def test_wake_interrupts_waiting(team):
    threading.Timer(0.05, team.wake).start()
    assert team.events() == []


def test_items_of_a_dead_worker_are_done_by_others_exactly_once(team):
    doomed = team.ranks[0]

    def fatal_to_one(worker, item):
        if worker.rank == doomed:
            os._exit(3)
        time.sleep(0.02)
        return item

    pool = WorkPool(team)
    pool.add(range(20))
    assert sorted(value for _, value in drain(pool, fatal_to_one)) == list(range(20))
    assert team.size == 2 and doomed not in team.ranks


def test_an_item_that_kills_every_worker_is_set_aside(team):
    def fatal_if_3(_, item):
        return os._exit(3) if item == 3 else item

    team.faults = Faults(timeout=600)  # or a worker that starts slowly brings a backup's death too
    found = list(parallel_map(team, fatal_if_3, None, range(6), lambda _, cause: cause))
    assert "3 workers when they died" in found.pop(3)
    assert found == [0, 1, 2, 4, 5]


def test_nothing_queues_behind_an_item_that_is_suspected(team):
    pool, lent = WorkPool(team), []
    pool.add(range(9))
    pool.retry("suspect", deaths=1)
    while (rank := pool.free_worker(2)) is not None:
        lent.append(pool.lend(rank, lambda _, item: item, str))
    assert [lease.item for lease in lent if lease.rank == lent[0].rank] == ["suspect"]
    assert len(lent) == 2 * team.size - 1 and len(drain(pool, lambda _, item: item)) == 10


def test_restarts_have_a_limit(team):
    team.faults = Faults(restarts=0)
    with pytest.raises(HubbubError, match="workers keep dying"):
        list(parallel_map(team, lambda *_: os._exit(3), None, range(9)))


def test_a_slow_workers_item_goes_to_another_and_counts_once(team):
    slow, pool = team.ranks[0], WorkPool(team, backups=True)
    victim, team.faults = pid_of(team, slow), Faults(timeout=5)
    os.kill(victim, signal.SIGSTOP)
    pool.add(range(6))
    answers = drain(pool, lambda worker, item: (worker.rank, item))
    assert sorted(value for _, value in answers) == [(team.ranks[1], n) for n in range(6)]
    os.kill(victim, signal.SIGCONT)
    while team.owed[slow]:
        assert pool.answers() == []


def test_pool_prefers_the_worker_that_holds_the_data(team):
    holders = {}
    pool = WorkPool(team, str, holders)
    pool.add("ab")
    assert [pool.lend(rank, lambda *_: None, str).item for rank in team.ranks] == ["a", "b"]
    pool = WorkPool(team, str, holders)
    pool.add("acb")
    assert [pool.lend(team.ranks[1], lambda *_: None, str).item for _ in "bca"] == ["b", "c", "a"]


def test_batches_stay_within_their_size_unless_one_item_exceeds_it():
    assert list(batches([2, 3, 9, 1, 4, 1], float, 5)) == [[2, 3], [9], [1, 4], [1]]
