"""The protocol alone, on a simulated network whose every event is drawn at random."""

from collections import deque

import numpy as np
import pytest

from hubbub.training.replicas.gossip import Gossip


class Peer:
    """A replica and its post. A call that waited would hang the simulation's one thread."""

    def __init__(self, network, rank, weights, exchange, generation=0):
        self.network, self.rank, self.weights, self.heard = network, rank, weights, []
        self.mailbox, self.pace = deque(), 1.0
        self.gossip = Gossip(self, self, exchange, network.rng, generation)

    def send(self, rank, letter):
        wire = self.network.wires[self.rank, rank]
        if rank not in self.network.living or self.network.rng.random() < self.network.refusals:
            return False
        wire.append(letter)
        self.network.most_waiting = max(
            self.network.most_waiting, self.network.waiting(self.rank, rank)
        )
        return True

    def receive(self):
        return self.mailbox.popleft() if self.mailbox else None

    def parameters(self):
        return self.weights.copy()

    def gradient(self):
        return np.array([self.rank])

    def move(self, change):
        self.weights += change

    def receive_gradient(self, gradient):
        self.heard.append(gradient.item())

    def act(self, begins):
        self.gossip.attend(self.network.living)
        if begins:
            self.gossip.begin(sorted(self.network.living - {self.rank}))


class Network:
    def __init__(self, seed, size, exchange="parameters", refusals=0.0):
        self.rng, self.refusals, self.most_waiting = np.random.default_rng(seed), refusals, 0
        self.living = set(range(size))
        self.wires = {(a, b): deque() for a in range(size) for b in range(size) if a != b}
        self.peers = [Peer(self, rank, self.rng.normal(size=3), exchange) for rank in range(size)]

    def waiting(self, sender, receiver):
        delivered = sum(rank == sender for rank, _ in self.peers[receiver].mailbox)
        return delivered + len(self.wires[sender, receiver])

    def deliver(self, chance=1.0):
        for (sender, receiver), wire in self.wires.items():
            while wire and self.rng.random() < chance:
                self.peers[receiver].mailbox.append((sender, wire.popleft()))

    def rounds(self, count, ranks, begins=True):
        for _ in range(count):
            for rank in ranks:
                self.peers[rank].act(begins)
                self.deliver()

    def spread(self, ranks):
        return np.ptp([self.peers[rank].weights for rank in ranks], axis=0).max()

    def total(self):
        return sum(peer.pace * peer.weights for peer in self.peers)


@pytest.mark.parametrize("deaths", [False, True])
def test_no_interleaving_blocks_and_without_deaths_the_mean_is_kept(deaths):
    for seed in range(1500):
        network = Network(seed, 2 + seed % 5, refusals=0.2 * (seed % 2))
        for peer in network.peers if seed % 3 else ():
            peer.pace = network.rng.uniform(0.25, 1)
        rng, frozen, expected = network.rng, set(), network.total()
        delivery = rng.choice([0.05, 0.3, 1])
        for rank, luck in zip(
            rng.integers(len(network.peers), size=80), rng.random(80), strict=True
        ):
            if luck < 0.1:
                frozen ^= {rank}
            elif luck < 0.13 and deaths and len(network.living) > 1:
                network.living.discard(rank)
            elif rank in network.living - frozen:
                step = rng.normal(size=3)
                network.peers[rank].weights += step
                expected += network.peers[rank].pace * step
                network.peers[rank].act(begins=luck < 0.7)
            network.deliver(delivery)
        assert network.most_waiting <= 2, seed

        # Once all thaw, every exchange between the living ends, and none is left owing.
        network.refusals, living = 0, sorted(network.living)
        network.rounds(3, living, begins=False)
        assert not any(network.peers[rank].gossip._sent for rank in living), seed
        if not deaths:
            np.testing.assert_allclose(network.total(), expected, atol=1e-9, err_msg=str(seed))
        if seed % 10 == 0:
            network.rounds(60, living)
            assert network.spread(living) < 1e-4, seed


def test_the_others_agree_while_most_are_frozen_and_all_do_afterwards():
    network = Network(0, 8)
    before, spread = network.total(), network.spread(range(8))
    network.rounds(100, [0, 1])
    assert network.spread([0, 1]) < 1e-6
    network.rounds(2, range(8), begins=False)
    assert network.spread(range(8)) < spread
    network.rounds(60, range(8))
    network.rounds(2, range(8), begins=False)
    assert network.spread(range(8)) < 1e-6
    np.testing.assert_allclose(network.total(), before)


@pytest.mark.parametrize("pace", [1, 4])
def test_letters_that_cross_are_one_exchange_in_which_the_faster_counts_for_more(pace):
    network = Network(0, 2)
    network.peers[0].pace = pace
    middle = (pace * network.peers[0].weights + network.peers[1].weights) / (pace + 1)
    for peer in network.peers:
        peer.act(begins=True)
    network.deliver()
    network.rounds(2, [0, 1], begins=False)
    for peer in network.peers:
        np.testing.assert_allclose(peer.weights, middle)
        assert peer.gossip.exchanges == 1


@pytest.mark.parametrize("exchange", ["gradients", "both"])
def test_gradients_go_both_ways(exchange):
    network = Network(0, 2, exchange)
    network.rounds(1, [0])
    network.rounds(1, [1, 0], begins=False)
    assert [peer.heard for peer in network.peers] == [[1], [0]]
    assert (network.spread([0, 1]) < 1e-12) == (exchange == "both")


def test_letters_from_earlier_training_are_ignored():
    network = Network(0, 2)
    network.peers[1] = Peer(network, 1, np.zeros(3), "parameters", generation=1)
    network.rounds(3, [0, 1])
    assert not network.peers[1].weights.any()
