import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from hubbub.runtime import local, shared_memory
from hubbub.runtime.local import LocalTeam
from hubbub.runtime.mapping import parallel_map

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
