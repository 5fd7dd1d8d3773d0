"""What the benchmarks share: arguments, timing, and a plain training loop for the peers."""

import argparse
import copy
import importlib
import math
import os
import resource
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import torch


def run(description, parts, on_request=None):
    """Run the parts that the command line names, or all but those on request.

    Each takes the data folder.
    """
    known = parts | (on_request or {})
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the data folder; see docs/benchmarks.md")
    parser.add_argument("parts", nargs="*", help=f"any of: {', '.join(known)}")
    options = parser.parse_args()
    print(
        f"{torch.get_num_threads()} threads, {torch.backends.cpu.get_cpu_capability()}, "
        f"torch {torch.__version__}"
    )
    for name in options.parts or parts:
        print(f"\n{name}", flush=True)
        known[name](options.data)


def example(name, *files):
    """A part that runs a script of examples/ on these paths in the data folder."""
    sys.path.append(str(Path(__file__).parents[1] / "examples"))
    return lambda folder: importlib.import_module(name).main(*(folder / file for file in files))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def race(contenders, rounds=9, seconds=0.3):
    """Median seconds a call.

    The contenders take turns, so that a busy spell slows them all alike.
    """
    times = {name: [] for name in contenders}
    for function in contenders.values():
        function()
    for _ in range(rounds):
        for name, function in contenders.items():
            calls, start = 0, time.perf_counter()
            while not calls or time.perf_counter() - start < seconds:
                function()
                calls += 1
            times[name].append((time.perf_counter() - start) / calls)
    return {name: statistics.median(values) for name, values in times.items()}


def timed(function, *args, **kwargs):
    start = time.perf_counter()
    return function(*args, **kwargs), time.perf_counter() - start


def peak_megabytes():
    """Of this process. On Linux, ru_maxrss would also count the parent that it was started from."""
    status = Path("/proc/self/status")
    if status.exists():
        return int(status.read_text().split("VmHWM:")[1].split()[0]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def in_new_process(function, *args):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def in_release(function, *args):
    """What the function gives under the release whose `src` folder SURFLOW_RELEASE names."""
    if "SURFLOW_RELEASE" not in os.environ:
        return None
    sys.path.insert(0, os.environ["SURFLOW_RELEASE"])  # a new process takes over this path
    try:
        return in_new_process(function, *args)
    finally:
        sys.path.pop(0)


def train_peer(flow, draw_batch, held_out, seconds, learning_rate=2e-3):
    """Adam with cosine decay over the time allowed.

    A zuko flow ends in its best state on held-out rows.
    """
    optimizer, start = torch.optim.Adam(flow.parameters()), time.perf_counter()
    best, best_state, checks = -math.inf, None, 0
    while checks < 10:
        done = (time.perf_counter() - start) / seconds
        optimizer.param_groups[0]["lr"] = learning_rate * (1 + math.cos(math.pi * min(done, 1))) / 2
        optimizer.zero_grad()
        (-flow().log_prob(draw_batch()).mean()).backward()
        torch.nn.utils.clip_grad_norm_(flow.parameters(), 10)
        optimizer.step()
        if done * 10 >= checks + 1:
            checks += 1
            with torch.no_grad():
                score = flow().log_prob(held_out).mean().item()
            if score > best:
                best, best_state = score, copy.deepcopy(flow.state_dict())
    flow.load_state_dict(best_state)
