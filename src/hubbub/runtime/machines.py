"""Where a command's workers run: on this machine, or on the user's Ray cluster."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import TYPE_CHECKING

from hubbub.base.errors import missing_extra
from hubbub.runtime.faults import Faults
from hubbub.runtime.local import LocalTeam, default_workers
from hubbub.runtime.team import Team

if TYPE_CHECKING:
    from hubbub.runtime.cluster import Cluster


@dataclass(frozen=True)
class Machines:
    cluster: str | None = None
    faults: Faults = field(default_factory=Faults)

    def capacity(self, *, gpus: bool = False) -> int:
        """The workers that there is room for. On a cluster, ``gpus`` gives each a GPU."""
        return default_workers() if self.cluster is None else self._joined().wait_for_capacity(gpus)

    def team(self, workers: int | None = None, *, gpus: bool = False) -> Team:
        """Start a team. Without a number of workers, a cluster's team grows with the cluster."""
        team: Team
        if self.cluster is None:
            team = LocalTeam(workers or default_workers(), self.faults)
        else:
            cluster = self._joined()
            from hubbub.runtime.cluster_team import ClusterTeam

            team = ClusterTeam(cluster, workers, gpus, self.faults)
        team.label = "GPU " * gpus
        return team

    def helpers(
        self, workers: int | None = None, *, needed: bool = True
    ) -> AbstractContextManager[Team | None]:
        """A team for ``parallel_map``, or None where this process alone is as good."""
        alone = self.cluster is None and not (needed and (workers or default_workers()) > 1)
        return nullcontext() if alone else self.team(workers)

    def _joined(self) -> "Cluster":
        if not find_spec("ray"):
            raise missing_extra("cluster", "--cluster")
        from hubbub.runtime.cluster import Cluster

        return Cluster(str(self.cluster), self.faults)
