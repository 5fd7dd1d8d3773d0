import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import safetensors
import safetensors.torch

import surflow as sf


def test_a_model_scores_the_same_in_a_new_process(model, fresh_records, tmp_path):
    model.save(tmp_path / "m.surflow")
    fresh_records.to_pickle(tmp_path / "rows.pkl")
    program = (
        "import numpy, pandas, torch, surflow; torch.manual_seed(99); model = surflow.load('m.surflow').train();"
        "numpy.save('scores', model.log_prob(pandas.read_pickle('rows.pkl')))"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "scores.npy"), model.log_prob(fresh_records))
    loaded = sf.load(tmp_path / "m.surflow")
    assert loaded.schema == model.schema
    pd.testing.assert_frame_equal(loaded.sample(50, seed=1), model.sample(50, seed=1))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda b: b"", "is empty"),
        (lambda b: b[: len(b) // 2], "damaged"),
        (lambda b: b[:-9] + bytes([b[-9] ^ 1]) + b[-8:], "checksum"),
        (lambda b: b.replace(b"coast", b"toast"), "checksum"),
        (lambda b: b"site,temp\ncoast,3\n", "not a model file"),
        (lambda b: b.replace(b'"surflow_format":"1"', b'"surflow_format":"9"'), "format 9.*Upgrade"),
        (lambda b: safetensors.torch.save({}), "not a surflow model file"),
    ],
)
def test_a_damaged_file_is_refused_by_name(model, tmp_path, damage, cause):
    path = tmp_path / "m.surflow"
    model.save(path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(sf.SurflowError, match=f"m.surflow.*{cause}"):
        sf.load(path)


def test_a_failed_save_keeps_the_earlier_file(model, tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    path = tmp_path / "m.surflow"
    path.write_text("earlier")
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(sf.SurflowError, match="No space left"):
        model.save(path)
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("m.surflow", "earlier")]
