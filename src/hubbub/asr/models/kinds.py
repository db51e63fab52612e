"""The table of networks, by the name that ``network.kind`` and a stored model give."""

import copy

from hubbub.asr.models.encoder_head import EncoderHead
from hubbub.asr.models.mlp import Mlp
from hubbub.asr.models.network import Network
from hubbub.asr.models.tdnnf import Tdnnf
from hubbub.asr.models.trained import NumpyNetwork, TrainedNetwork
from hubbub.base.errors import HubbubError

NETWORKS: dict[str, type[Network]] = {each.kind: each for each in (Mlp, Tdnnf, EncoderHead)}


def network_class(kind: str) -> type[Network]:
    if kind not in NETWORKS:
        raise HubbubError(f"network.kind cannot be '{kind}': use {' or '.join(NETWORKS)}")
    return NETWORKS[kind]


def trainable(network: TrainedNetwork) -> Network:
    """A copy in torch, in training mode."""
    if isinstance(network, NumpyNetwork):
        return {Mlp.kind: Mlp, Tdnnf.kind: Tdnnf}[network.kind](network.layers)
    assert isinstance(network, Network)
    return copy.deepcopy(network).train()
