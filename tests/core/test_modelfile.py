import copy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors
import safetensors.torch
import torch
from scipy import stats

import surflow as sf
from surflow import densities, layers, spaces
from surflow.core.tensorfile import read_tensors, write_tensors
from surflow.core.upgrades import FORMAT

FIXTURES = Path(__file__).parents[1] / "fixtures/format-1"


def test_a_model_scores_the_same_in_a_new_process(model, fresh_records, tmp_path):
    fresh_records = pd.concat([fresh_records] * 2)  # enough for that process to use the kernels too
    model.save(tmp_path / "m.surflow")
    fresh_records.to_pickle(tmp_path / "rows.pkl")
    program = (
        "import numpy, pandas, torch, surflow; torch.manual_seed(99); "
        "model = surflow.load('m.surflow').train();"
        "numpy.save('scores', model.log_prob(pandas.read_pickle('rows.pkl')))"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "scores.npy"), model.log_prob(fresh_records))
    loaded = sf.load(tmp_path / "m.surflow")
    assert (loaded.schema, loaded.validation_ledger) == (model.schema, model.validation_ledger)
    assert loaded.learning_curves == model.learning_curves != ()
    pd.testing.assert_frame_equal(loaded.sample(50, seed=1), model.sample(50, seed=1))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda b: b"", "is empty"),
        (lambda b: b[: len(b) // 2], "damaged"),
        (lambda b: b[:-9] + bytes([b[-9] ^ 1]) + b[-8:], "checksum"),
        (lambda b: b.replace(b"coast", b"toast"), "checksum"),
        (lambda b: b"site,temp\ncoast,3\n", "not a model file"),
        (lambda b: b.replace(b'_format":"%d"' % FORMAT, b'_format":"9"'), "format 9.*Upgrade"),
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


def places(node):
    for key, value in node.items() if isinstance(node, dict) else enumerate(node[:3]):
        yield node, key
        if isinstance(value, dict | list):
            yield from places(value)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["table", "spline", "images", "argmax", "coarsened", "flow"])
def test_a_forged_header_loads_or_is_refused_by_name(name, rng, tmp_path):
    structure, tensors, _ = read_tensors(FIXTURES / f"{name}.surflow", "model", FORMAT)
    values = [
        0,
        -1,
        10**4,
        10**7,
        10**10,
        2**70,
        1e300,
        None,
        "os.system",
        [],
        [10**6] * 2,
        {"class": "Flow"},
    ]
    for _ in range(25):
        forged = copy.deepcopy(structure)
        found = list(places(forged["model"]))
        node, key = found[rng.integers(len(found))]
        node[key] = values[rng.integers(len(values))]
        write_tensors(tmp_path / "forged", "model", 1, forged, tensors)
        try:
            loaded = sf.load(tmp_path / "forged")
        except sf.SurflowError as error:
            assert str(error).startswith(f"Cannot load {tmp_path / 'forged'}: ")
        else:  # a changed remark still describes a model, which must hold the file's numbers
            assert sum(map(torch.numel, loaded.state_dict().values())) == sum(
                map(torch.numel, tensors.values())
            )


def test_a_small_file_cannot_ask_for_a_large_model(tmp_path):
    structure, tensors, _ = read_tensors(FIXTURES / "flow.surflow", "model", FORMAT)
    structure["model"]["settings"]["layers"][2]["settings"]["hidden"] = [
        10**6,
        10**6,
    ]  # four terabytes
    write_tensors(tmp_path / "forged", "model", 1, structure, tensors)
    with pytest.raises(sf.SurflowError, match="far larger model than it holds"):
        sf.load(tmp_path / "forged")


@sf.register("tests.Scaling")
class Scaling(sf.Layer):
    def __init__(self, offset, /, *factors, names=None, **options):
        super().__init__()
        self.offset, self.names = offset, names
        self.factor = float(np.prod(factors)) * options.get("gain", 1)

    def build(self, space, context):
        return space

    def encode(self, x, context=None):
        return x * self.factor + torch.tensor(np.array(self.offset, float)).to(x), torch.full(
            x.shape[:-1], 2 * np.log(self.factor)
        )

    def decode(self, z, context=None):
        return (z - torch.tensor(np.array(self.offset, float)).to(z)) / self.factor


def saved_and_loaded(stack, tmp_path):
    flow = (
        stack if isinstance(stack, sf.Flow) else sf.Flow(spaces.Real(2), stack, densities.Normal())
    )
    flow.save(tmp_path / "flow.surflow")
    return sf.load(tmp_path / "flow.surflow")


def test_every_kind_of_argument_comes_back(tmp_path):
    offset = np.array([[3, 9], [1, 9]], ">i2")[::-1, 0]
    loaded = saved_and_loaded(
        [Scaling(offset, 2, np.uint8(100), names={"a": [1], 2: None}, gain=0.01)], tmp_path
    )
    (layer,) = loaded.layers
    assert (layer.factor, layer.names) == (2, {"a": (1,), 2: None})
    assert (layer.offset.dtype, layer.offset.tolist()) == (np.int16, [1, 3])
    expected = stats.norm([-0.5, -1.5], 0.5).logpdf([0.3, -1]).sum()
    assert loaded.log_prob(torch.tensor([0.3, -1])).item() == pytest.approx(expected, abs=1e-5)


def test_an_array_is_kept_out_of_the_header(tmp_path):
    loaded = saved_and_loaded([Scaling(0, 1, names=np.linspace(0, 1, 100_000))], tmp_path)
    assert (tmp_path / "flow.surflow").stat().st_size < 8 * 100_000 + 2000
    np.testing.assert_array_equal(loaded.layers[0].names, np.linspace(0, 1, 100_000))


def test_tied_layers_and_tied_parameters_stay_tied(tmp_path):
    twice = layers.Planar()
    flow = sf.Flow(
        spaces.Real(2),
        [twice, layers.Householder(), twice, layers.Householder()],
        densities.Normal(),
    )
    flow.layers[3].vectors = flow.layers[1].vectors
    loaded = saved_and_loaded(flow, tmp_path)
    assert loaded.layers[0] is loaded.layers[2]
    assert loaded.layers[1].vectors is loaded.layers[3].vectors
    x = torch.randn(9, 2)
    assert torch.equal(loaded.log_prob(x), flow.log_prob(x))


def test_a_list_that_grows_after_the_flow_was_built_does_not_reach_the_file(tmp_path):
    stack = [Scaling(0, 2)]
    flow = sf.Flow(spaces.Real(2), stack, densities.Normal())
    stack.append(Scaling(0, 5))
    assert [layer.factor for layer in saved_and_loaded(flow, tmp_path).layers] == [2]
