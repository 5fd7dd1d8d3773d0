import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import surflow as sf

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


@pytest.mark.parametrize("device", ["simulated", pytest.param("cuda", marks=needs_cuda)])
def test_every_family_works_on_another_device_and_loads_on_the_cpu(device, tmp_path):
    program = Path(__file__).parents[1] / "on_device.py"
    done = subprocess.run(
        [sys.executable, program, device], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0 and done.stdout.split()[-1] == "hand-built", done.stderr


def test_a_device_that_is_not_there_is_refused(records):
    with pytest.raises(sf.SurflowError, match="Cannot use the device 'cuda:99'"):
        sf.fit(records, device="cuda:99")


def test_a_device_without_float64_is_refused_plainly(records, monkeypatch):
    empty = torch.empty

    def as_on_apple_silicon(size, device, dtype=None):
        if dtype == torch.float64:
            raise TypeError("Cannot convert a MPS Tensor to float64 dtype")
        return empty(size)

    monkeypatch.setattr(torch, "empty", as_on_apple_silicon)
    with pytest.raises(sf.SurflowError, match="device 'mps': it has no float64"):
        sf.fit(records, device="mps")


def test_a_seeded_call_on_the_cpu_reseeds_no_other_device(model, monkeypatch):
    seeds = []
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "manual_seed_all", seeds.append)
    monkeypatch.setattr(torch.mps, "manual_seed", seeds.append)
    model.sample(3, seed=0)
    assert not seeds


def test_two_processes_train_the_model_that_one_does_and_write_it_once(
    surflow, records, fresh_records, tmp_path
):
    records[["site", "level"]].head(400).to_csv("data.csv", index=False)
    surflow("fit data.csv -o one.surflow --given site")
    command = "-m torch.distributed.run --nproc-per-node 2 --rdzv-backend c10d"
    command += " --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1"
    command += " -m surflow fit data.csv -o two.surflow --given site"
    environment = os.environ | ({"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {})
    done = subprocess.run(
        [sys.executable, *command.split()], capture_output=True, text=True, env=environment
    )
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("Wrote two.surflow") == done.stdout.count("On the rows held out") == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "data.csv",
        "one.surflow",
        "two.surflow",
    ]
    one, two = sf.load("one.surflow"), sf.load("two.surflow")
    assert (
        one.learning_curves[0].steps == two.learning_curves[0].steps
        and max(two.learning_curves[0].gains) > 0
    )
    np.testing.assert_allclose(two.log_prob(fresh_records), one.log_prob(fresh_records), atol=1e-3)


def test_a_read_only_installation_keeps_its_kernels_in_the_users_cache(tmp_path):
    copy = shutil.copytree(
        sf.__path__[0], tmp_path / "surflow", ignore=shutil.ignore_patterns("__pycache__")
    )
    (copy / "kernels/compiled/__pycache__").write_text(
        "a file in the folder's place, since permissions do not stop root"
    )
    program = (
        "import json, surflow.kernels.compiled.mixture as m; "
        "print(json.dumps(m.evaluate.stats.cache_path))"
    )

    def cache_with(folder):
        environment = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"} | {
            "XDG_CACHE_HOME": folder
        }
        done = subprocess.run(
            [sys.executable, "-c", program], cwd=tmp_path, env=environment, capture_output=True
        )
        return json.loads(done.stdout), done.stderr.decode()

    assert cache_with(str(tmp_path / "cache"))[0].startswith(str(tmp_path / "cache"))
    assert "Set NUMBA_CACHE_DIR" in cache_with(str(copy / "kernels/compiled/__pycache__/below"))[1]
