"""The table of networks, by the name that ``network.kind`` and a stored model give."""

from hubbub.asr.models.mlp import Mlp
from hubbub.asr.models.network import Network
from hubbub.base.errors import HubbubError

NETWORKS: dict[str, type[Network]] = {Mlp.kind: Mlp}


def network_class(kind: str) -> type[Network]:
    if kind not in NETWORKS:
        raise HubbubError(f"network.kind cannot be '{kind}': use {' or '.join(NETWORKS)}")
    return NETWORKS[kind]
