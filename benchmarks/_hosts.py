"""Ray nodes on this machine, each in a network namespace of its own that has no route out.

Ray contacts outside addresses by default, so it is never started anywhere else. The head holds a
bridge, which every other node is wired to.
"""

import os
import secrets
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

NETWORK, HEAD = "10.77.0", 1
ADDRESS = f"{NETWORK}.{HEAD}:6379"


def obstacle() -> str | None:
    """Why there can be no cluster here."""
    if not find_spec("ray") or not shutil.which("ip"):
        return "it needs the 'cluster' extra, and iproute2"
    probe = f"hubbub{os.getpid()}probe"
    if (made := subprocess.run(["ip", "netns", "add", probe], capture_output=True)).returncode:
        return f"no network namespace can be made: {made.stderr.decode().strip()}"
    subprocess.run(["ip", "netns", "delete", probe], check=True)
    return None


class Hosts:
    """Hosts are numbered from ``HEAD``. No other host sees the head's ``hidden`` folders."""

    def __init__(self, hidden: Sequence[Path] = (), store_mib: int = 100) -> None:
        self._home = Path(tempfile.mkdtemp(prefix="hb", dir="/tmp"))  # sockets' paths are short
        self._hidden, self._store, self._made = [*hidden, self._home / "ray"], store_mib << 20, []
        (self._home / "ray").mkdir()
        (self._home / "ray_bootstrap_config.yaml").write_text("{}")  # or it asks which cloud
        self.environment = os.environ | {
            "HOME": str(self._home),
            "RAY_TMPDIR": str(self._home),
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
            "HUBBUB_TEST_CLUSTER": ADDRESS,
        }

    def __enter__(self) -> "Hosts":
        return self

    def __exit__(self, *_: object) -> None:
        for host in list(self._made):
            self.remove(host)
        shutil.rmtree(self._home, ignore_errors=True)

    def start(self, *cpus: int, gpus: Mapping[int, int] = {}) -> list[int]:
        """A node for each number of CPUs. The first is the head. GPUs, by host, are made up."""
        hosts, starting = [], []
        for count in cpus:
            hosts.append(host := max(self._made, default=0) + 1)
            self._wire(host)
            ray = [Path(sys.executable).with_name("ray"), "start", f"--num-cpus={count}"]
            ray += [f"--num-gpus={gpus.get(host, 0)}", f"--object-store-memory={self._store}"]
            ray += [f"--node-ip-address={NETWORK}.{host}", "--disable-usage-stats"]
            if host == HEAD:
                self._wait(self.popen(host, *ray, "--head", "--include-dashboard=false"))
            else:
                steps = [["mount", "-t", "tmpfs", "none", folder] for folder in self._hidden]
                lines = (shlex.join(map(str, s)) for s in (*steps, [*ray, f"--address={ADDRESS}"]))
                starting.append(self.popen(host, "sh", "-c", " && ".join(lines)))
        for process in starting:
            self._wait(process)
        return hosts

    def command(self, *command: object, host: int = HEAD) -> list[str]:
        return ["ip", "netns", "exec", self._name(host), *map(str, command)]

    def popen(self, host: int, *command: object) -> subprocess.Popen:
        with (self._home / "log").open("ab") as log:
            return subprocess.Popen(
                self.command(*command, host=host), env=self.environment, cwd="/",
                stdin=subprocess.DEVNULL, stdout=log, stderr=log,
            )  # fmt: skip

    def pids(self, host: int) -> list[int]:
        return list(
            map(int, subprocess.check_output(["ip", "netns", "pids", self._name(host)]).split())
        )

    def kill(self, host: int) -> None:
        while pids := self.pids(host):
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            time.sleep(0.05)

    def remove(self, host: int) -> None:
        self.kill(host)
        subprocess.run(["ip", "netns", "delete", self._name(host)], check=True)
        self._made.remove(host)

    def connect(self, host: int, connected: bool) -> None:
        """Off the bridge, packets vanish as they do behind a broken switch."""
        self._ip(HEAD, f"link set to{host} {'master bridge' if connected else 'nomaster'}")

    def delay(self, host: int, milliseconds: int) -> None:
        """In each direction. It needs Debian's vde-switch and vde-wirefilter."""
        near, far, hub = f"near{host}", f"far{host}", self._home / f"hub{host}"
        self._ip(
            HEAD, f"link add side{host} up type bridge", f"link set to{host} master side{host}"
        )
        for tap, bridge in ((near, f"side{host}"), (far, "bridge")):
            self._ip(HEAD, f"tuntap add {tap} mode tap", f"link set {tap} master {bridge} up")
        self._wait(
            self.popen(HEAD, "vde_switch", "--daemon", "--hub", "--tap", near, "--sock", hub)
        )
        wire = f"sleep infinity | wirefilter -v {hub}:tap://{far} -d {milliseconds}"
        self._wait(self.popen(HEAD, "setsid", "-f", "sh", "-c", wire))

    def _name(self, host: int) -> str:
        return f"{self._home.name}-{host}"

    def _ip(self, host: int, *orders: str) -> None:
        command = ["ip", "-netns", self._name(host), "-batch", "-"]
        subprocess.run(command, input="\n".join(orders).encode(), check=True)

    def _wire(self, host: int) -> None:
        subprocess.run(["ip", "netns", "add", self._name(host)], check=True)
        self._made.append(host)
        if host == HEAD:
            link = "bridge"
            self._ip(HEAD, "link add name bridge address 02:00:00:00:00:01 type bridge")
        else:
            link, pair = "wire", f"type veth peer name wire netns {self._name(host)}"
            self._ip(HEAD, f"link add to{host} master bridge up {pair}")
        address = f"address add {NETWORK}.{host}/24 dev {link}"
        self._ip(host, "link set lo up", address, f"link set dev {link} up")

    def _wait(self, process: subprocess.Popen) -> None:
        if process.wait(120):
            raise RuntimeError(f"{process.args} failed:\n{(self._home / 'log').read_text()}")
