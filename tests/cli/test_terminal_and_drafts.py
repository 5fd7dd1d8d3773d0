"""The command, when its surroundings fail: encodings, standard output, signals and memory."""

import io
import os
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch

import surflow as sf
from surflow.cli import inputs
from surflow.common.files import replacing

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and devices")


@pytest.mark.parametrize(("encoding", "sign"), [("ascii", "+/-"), ("cp1252", "±"), ("utf-8", "±")])
def test_tables_print_in_any_encoding(monkeypatch, rng, encoding, sign):
    ledger = sf.Flow(sf.spaces.Real(2), [], sf.densities.Normal()).ledger(rng.normal(size=(9, 2)))
    schema = sf.inspect(pd.DataFrame({"温度": [1.5, 2.5], "site": ["Łódź", "Århus"]}))
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding))
    print(ledger, schema, sep="\n", flush=True)
    printed = sys.stdout.buffer.getvalue().decode(encoding)
    assert f"{sign} {ledger.standard_error:.3f}" in printed
    assert ("温度" if encoding == "utf-8" else r"\u6e29\u5ea6") in printed
    assert ("────" if encoding == "utf-8" else "----") in printed
    heading, _, _, second = repr(schema).splitlines()
    assert encoding == "utf-8" or heading.index("kind") == second.index("categorical")


@posix
@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("--version >/dev/full", "No space left"),
        ("--help >/dev/full", "No space left"),
        ("--version >&-", "closed"),
    ],
)
def test_output_that_cannot_be_written_is_one_message(command, cause):
    if "/dev/full" in command and not Path("/dev/full").exists():
        pytest.skip("needs /dev/full")
    done = subprocess.run(
        f"'{sys.executable}' -m surflow {command}", shell=True, capture_output=True, text=True
    )
    assert done.returncode == 2 and cause in done.stderr and done.stderr.count("\n") == 1


@pytest.mark.parametrize(
    "command",
    [
        "score m d -k",
        "impute m d -o o.csv -k",
        "report m d -o o.html -k",
        "sample m -o o.csv -n",
        "reconstruct m d -o o.nc -n",
    ],
)
def test_a_count_past_the_limit_is_refused_before_any_file_is_opened(surflow, command):
    message = surflow(f"{command} 1000000000", status=2).err
    assert "1,000,000,000; the limit is" in message and message.count("\n") == 1


def test_a_lack_of_memory_is_one_message(surflow, model, monkeypatch):
    model.save("m")
    monkeypatch.setattr(inputs, "open_model", lambda *_: torch.empty(2**58))
    assert "not enough memory" in surflow("sample m -n 5 -o o.csv", status=2).err


@posix
@pytest.mark.parametrize(
    ("before", "status"), [(signal.SIG_DFL, 129), (signal.SIG_IGN, 2)], ids=["plain", "nohup"]
)
def test_a_hangup_leaves_no_draft(surflow, model, monkeypatch, tmp_path, before, status):
    def hang_up(*_):
        with replacing("out.csv"):
            assert signal.getsignal(signal.SIGHUP) is not signal.SIG_DFL
            os.kill(os.getpid(), signal.SIGHUP)
            raise sf.SurflowError("It went on.")

    monkeypatch.setattr(inputs, "open_model", hang_up)
    model.save("m")
    original = signal.signal(signal.SIGHUP, before)
    try:
        surflow("sample m -n 5 -o out.csv", status=status)
    finally:
        signal.signal(signal.SIGHUP, original)
    assert [path.name for path in tmp_path.iterdir()] == ["m"]


def test_a_draft_is_removed_once_its_writer_is_dead_and_not_before(tmp_path):
    script = (
        "from surflow.files import replacing\n"
        "with replacing('slow.csv') as draft: print(draft, flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    (tmp_path / ".hidden.csv").write_text("the user's own")
    with subprocess.Popen(
        [sys.executable, "-c", script], cwd=tmp_path, text=True, **pipes
    ) as writer:
        theirs = Path(writer.stdout.readline().strip())
        with replacing(tmp_path / "a.csv") as ours, replacing(tmp_path / "slow.csv"):
            assert theirs.exists() and ours.exists()
        writer.kill()
        writer.wait()
    assert theirs.exists()
    with replacing(tmp_path / "a.csv"):
        pass
    assert sorted(path.name for path in tmp_path.iterdir()) == [".hidden.csv", "a.csv", "slow.csv"]
