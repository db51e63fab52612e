"""Joining a Ray cluster that the user has started. None is ever started here."""

import logging
import os
import signal
import socket
import threading
import time

from hubbub.base.errors import HubbubError
from hubbub.base.progress import log
from hubbub.runtime.faults import Faults

_ENVIRONMENT = {
    "RAY_AUTH_MODE": "token",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",
}


class Cluster:
    """A connection to Ray, which is imported only after its environment is set and it answers."""

    def __init__(self, address: str, faults: Faults) -> None:
        self._address, self._faults = address, faults
        for name, value in _ENVIRONMENT.items():
            os.environ.setdefault(name, value)
        if os.environ["RAY_AUTH_MODE"].lower() != "token":
            raise HubbubError(
                "RAY_AUTH_MODE turns authentication off, so that anyone on the network could run "
                "code on the cluster: unset it on every node, and share a token"
            )
        if address != "auto":
            self._check_address()
        self._join()

    def capacity(self, gpus: bool) -> int:
        import ray

        return int(ray.cluster_resources().get("GPU" if gpus else "CPU", 0))

    def wait_for_capacity(self, gpus: bool) -> int:
        kind, patience = "GPUs" if gpus else "CPUs", self._faults.starting_timeout
        if not (capacity := self.capacity(gpus)):
            log.info("waiting up to %g s for a node with %s", patience, kind)
        deadline = time.monotonic() + patience
        while not capacity:
            if time.monotonic() > deadline:
                raise self._refusal(f"it has no {kind}: add nodes, or raise faults.timeout")
            time.sleep(0.5)
            capacity = self.capacity(gpus)
        return capacity

    def _check_address(self) -> None:
        """Check the address: Ray would try for minutes, and takes "local" to start a cluster."""
        host, _, port = self._address.rpartition(":")
        if not host or "/" in host or not port.isdecimal() or int(port) >= 2**16:
            raise self._refusal("this is no address: give the head's HOST:PORT, or auto")
        try:
            socket.create_connection((host.strip("[]"), int(port)), self._faults.timeout).close()
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "strerror", None) or error
            raise self._refusal(f"{cause}: start the head with 'ray start --head'") from None

    def _join(self) -> None:
        import ray

        if ray.is_initialized():
            return
        # Ray would tell of every lost worker on standard output, which is for results.
        vars(ray._private.worker)["print_to_stdstream"] = lambda said, **_: log.debug("%s", said)
        on_termination = signal.getsignal(signal.SIGTERM)
        try:
            ray.init(self._address, logging_level=logging.ERROR, log_to_driver=False)
        except ray.exceptions.AuthenticationError:
            raise self._refusal(
                "the token is missing or wrong: copy the head's ~/.ray/auth_token to this machine"
            ) from None
        except (OSError, RuntimeError, ValueError) as error:
            cause = str(error).strip().partition("\n")[0].rstrip(".")
            raise self._refusal(f"{cause}: run this on a node of the cluster") from None
        finally:
            if threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, on_termination)

    def _refusal(self, reason: str) -> HubbubError:
        return HubbubError(f"--cluster {self._address}: {reason}")
