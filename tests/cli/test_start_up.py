"""What needs no model must not wait for PyTorch or Numba."""

import subprocess
import sys

import pytest
from seas import gaussian

PROGRAM = """
import sys
from surflow.cli import main
try:
    main()
except SystemExit as stop:
    print(stop.code, sorted({"torch", "numba"} & set(sys.modules)))
"""


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("inspect rows.csv", 0),
        ("inspect field.nc", 0),
        ("score absent.surflow rows.csv", 2),
        ("fit absent.csv -o m.surflow", 2),
        ("fit rows.csv -o rows.csv", 2),
    ],
)
def test_neither_is_imported(command, status, records, tmp_path):
    records[:200].to_csv(tmp_path / "rows.csv", index=False)
    gaussian(2, 0).to_netcdf(tmp_path / "field.nc")
    arguments = [sys.executable, "-c", PROGRAM, *command.split()]
    done = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[-1] == f"{status} []"
