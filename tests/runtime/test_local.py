import os
import platform
import subprocess
import sys
import time
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from hubbub.base.heap import keep_freed
from hubbub.runtime import local, shared_memory
from hubbub.runtime.local import LocalTeam
from hubbub.runtime.mapping import parallel_map
from support.commands import unprivileged

BUSY_PARENT = """
import os, time
from hubbub.runtime.local import LocalTeam
team = LocalTeam(1)
team.submit(0, 0, lambda *_: os.getpid(), None)
team.submit(0, 1, lambda *_: time.sleep(600), None)
print(team.events()[0].value, flush=True)
time.sleep(600)
"""


def test_closing_leaves_no_process_and_no_descriptor():
    me = psutil.Process()
    before = me.num_fds(), me.children()
    with LocalTeam(2) as team:
        assert len(list(parallel_map(team, np.add, np.ones(9), range(50)))) == 50
    assert (me.num_fds(), me.children()) == before


def test_busy_worker_ends_when_its_parent_is_killed():
    with subprocess.Popen([sys.executable, "-c", BUSY_PARENT], stdout=subprocess.PIPE) as parent:
        worker = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
    gone, alive = psutil.wait_procs([worker], timeout=10)
    assert gone or alive[0].status() == psutil.STATUS_ZOMBIE


def test_parcels_work_where_there_is_no_memfd(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    for shared in (False, True):
        assert shared_memory.unpack(shared_memory.pack(np.arange(5)), shared=shared).tolist() == [
            0,
            1,
            2,
            3,
            4,
        ]


@pytest.mark.parametrize(
    ("files", "workers"),
    [
        ({"memory.max": 3 << 30, "memory.stat": f"anon {1 << 30}\nfile {1 << 30}"}, 2),
        ({"memory/memory.limit_in_bytes": 3 << 30, "memory/memory.stat": "total_rss 0"}, 4),
        ({"memory.max": "max", "memory.stat": "anon 0"}, 64),
    ],
)
def test_a_containers_memory_limit_bounds_the_workers(tmp_path, monkeypatch, files, workers):
    (tmp_path / "memory").mkdir()
    for name, content in files.items():
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(local, "_CGROUP", tmp_path, raising=False)
    monkeypatch.setattr(local, "usable_cores", lambda: 64)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=1 << 40))
    assert local.default_workers() == workers


def test_a_limit_on_a_group_above_this_one_is_heeded(tmp_path, monkeypatch):
    (tmp_path / "slurm/job/step").mkdir(parents=True)
    files = {"own": "0::/slurm/job/step", "slurm/job/memory.max": "3000"}
    for name, content in (files | {"slurm/job/memory.stat": "anon 1000"}).items():
        (tmp_path / name).write_text(content)
    monkeypatch.setattr(local, "_CGROUP", tmp_path)
    monkeypatch.setattr(local, "_OWN_CGROUPS", tmp_path / "own")
    assert local.usable_bytes() == 2000


MANY_WORKERS = """
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
from hubbub.runtime.local import LocalTeam
with LocalTeam(64) as team:
    for rank in team.ranks:
        team.submit(rank, rank, lambda worker, _: len(worker.peers()), None)
    answers = []
    while len(answers) < 64:
        answers += [event.value for event in team.events()]
print(set(answers))
"""


def test_an_ordinary_user_starts_64_workers():
    command = [sys.executable, "-c", MANY_WORKERS]
    assert subprocess.check_output(unprivileged(command), text=True) == "{63}\n"


def test_kernels_run_where_nothing_can_be_written(tmp_path):
    source = "from hubbub.base.kernel import kernel\nprint(kernel(lambda n: n + 1)(1))"
    (script := tmp_path / "script.py").write_text(source)
    tmp_path.chmod(0o555)
    others = {k: v for k, v in os.environ.items() if k not in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME")}
    done = subprocess.run(
        unprivileged([sys.executable, script]), env=others | {"HOME": str(tmp_path)},
        capture_output=True, text=True,
    )  # fmt: skip
    tmp_path.chmod(0o755)
    assert done.stdout == "2\n" and "NUMBA_CACHE_DIR" in done.stderr


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's heap is trimmed")
def test_an_idle_worker_hands_back_what_it_has_freed():
    def hoard(*_):
        keep_freed()
        blocks = [np.ones(1 << 20) for _ in range(40)]
        sys.pin = np.ones(1 << 20)  # above them, so that the heap cannot shrink at its end
        del blocks
        return os.getpid(), psutil.Process().memory_info().rss

    with LocalTeam(1) as team:
        ((pid, busy),) = parallel_map(team, hoard, None, [0])
        limit, size = time.monotonic() + 30, psutil.Process(pid).memory_info
        while size().rss > busy - (250 << 20) and time.monotonic() < limit:
            time.sleep(0.1)
        assert size().rss <= busy - (250 << 20)
