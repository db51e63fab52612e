import json
import os
import subprocess
import sys
from pathlib import Path


def test_make_gpu_runs_every_part_on_a_cpu_without_outside_data(tmp_path):
    bare = {k: v for k, v in os.environ.items() if not k.startswith(("HUBBUB_DATA", "PYTEST"))}
    command = "make", "gpu", f"GPU_PYTHON={sys.executable}", f"OUT={tmp_path}"
    subprocess.run(
        command, cwd=Path(__file__).parents[1], env=bare | {"CUDA_VISIBLE_DEVICES": ""}, check=True
    )
    found = json.loads((tmp_path / "gpu.json").read_text())
    assert found["rates"].pop("fed_vs_preloaded")["fed"] > 0
    assert list(found["rates"]) == ["cross_entropy", "tdnnf", "feed", "sond", "gcn"]
    assert all(rates["cpu"] > 0 for rates in found["rates"].values())
    assert any("there is no GPU" in line for line in found["tests"]) and not found["faults"]
