"""How replicas are kept together."""

from typing import Literal

from pydantic import Field

from hubbub.base.config import Settings
from hubbub.training.replicas.gossip import Exchange


class Sync(Settings):
    method: Literal["gossip", "allreduce"] = "gossip"
    """As `--sync`: `gossip` or `allreduce`."""
    exchange: Exchange = "parameters"
    """What gossip exchanges: `parameters`, `gradients` or `both`."""
    period: int = Field(default=2, ge=1)
    """A gossiping worker begins an exchange after this many steps; on a GPU, maybe more."""
