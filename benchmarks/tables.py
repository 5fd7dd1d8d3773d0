"""The exact table model on five mixed tables, beside a dequantised zuko spline flow."""

import json
import math

import numpy as np
import pandas as pd
import torch
import zuko
from common import in_new_process, in_release, peak_megabytes, race, row, run, timed, train_peer

import surflow as sf

SECONDS = 60


def tables(folder):
    for name, columns in json.loads((folder / "splits/columns.json").read_text()).items():
        train, test = (
            pd.read_csv(folder / f"splits/{name}-{part}.csv.gz") for part in ("train", "test")
        )
        yield name, columns, train, test


def bits(nats):
    return f"{-nats / math.log(2):.2f}"


def warm_up():
    """Compile the kernels, which happens once for each installation."""
    sf.fit(np.random.default_rng(0).normal(size=(10_000, 2)))


def nsf(features):
    return zuko.flows.NSF(features, transforms=3, hidden_features=(128, 128))


def zuko_score(columns, train, test):
    """Standardised cell numbers with uniform noise, scored with 64 importance samples."""
    both = pd.concat([train, test])
    cells = [
        pd.factorize(both[name], sort=True)[0]
        if kind == "categorical"
        else both[name] / float(kind.split(":")[1])
        for name, kind in columns.items()
    ]
    cells = torch.tensor(np.column_stack(cells))
    mean, scale = cells[: len(train)].mean(0), cells[: len(train)].std(0)

    def noisy(rows):
        return ((rows + torch.rand_like(rows) - 0.5 - mean) / scale).float()

    torch.manual_seed(0)
    flow, shuffled, held = nsf(len(columns)), cells[torch.randperm(len(train))], len(train) // 10
    train_peer(
        flow,
        lambda: noisy(shuffled[torch.randint(held, len(train), (256,))]),
        noisy(shuffled[:held]),
        SECONDS,
    )
    with torch.no_grad():
        draws = torch.stack([flow().log_prob(noisy(cells[len(train) :])) for _ in range(64)])
    return (draws.logsumexp(0).mean() - math.log(64) - scale.log().sum()).item()


def fit_and_score(columns, train, test, time_limit):
    model, seconds = timed(sf.fit, train, columns=columns, time_limit=time_limit)
    return model.ledger(test), seconds, peak_megabytes()


def scores(folder):
    warm_up()
    row("table", "surflow", "standard error", "zuko NSF", "independent", "seconds", "peak MB")
    for name, columns, train, test in tables(folder):
        ledger, seconds, megabytes = in_new_process(fit_and_score, columns, train, test, SECONDS)
        ours, peer = bits(ledger.mean_log_likelihood), bits(zuko_score(columns, train, test))
        row(
            name,
            ours,
            bits(-ledger.standard_error),
            peer,
            bits(ledger.baseline),
            f"{seconds:.0f}",
            f"{megabytes:.0f}",
        )


def defaults(folder):
    warm_up()
    row("table", "no time limit", "seconds")
    for name, columns, train, test in tables(folder):
        ledger, seconds, _ = fit_and_score(columns, train, test, None)
        row(name, bits(ledger.mean_log_likelihood), f"{seconds:.0f}")


def few_rows(folder):
    """With 300 training rows. It uses only the public interface, so any release can run it."""
    warm_up()
    row("table", "300 rows", "independent", "seconds", "rows/s sampled")
    for name, columns, train, test in tables(folder):
        model, seconds = timed(sf.fit, train.sample(300, random_state=0), columns=columns)
        ledger = model.ledger(test)
        model.sample(10)
        _, sampling_seconds = timed(model.sample, 50_000)
        scores = bits(ledger.mean_log_likelihood), bits(ledger.baseline)
        row(name, *scores, f"{seconds:.1f}", f"{round(50_000 / sampling_seconds, -3):,.0f}")


def race_on(columns, train):
    from surflow.kernels.dispatch import references_only
    from surflow.training import Settings
    from surflow.training.trainer import Trainer

    model, many = (
        sf.fit(train, columns=columns, time_limit=4),
        train.sample(100_000, replace=True, random_state=0),
    )
    peer, noise = nsf(len(columns))(), torch.randn(len(many), len(columns))

    @torch.no_grad()
    def score_peer():
        return [peer.log_prob(piece) for piece in noise.split(2048)]

    scoring = race({"ours": lambda: model.log_prob(many), "zuko": score_peer}, rounds=5)
    x, _ = model._read(train)
    trainer = Trainer(model._table.prepare(x, None, x.new_ones(len(x)), len(x) - 500), Settings())

    def step():
        trainer.step(torch.randint(len(x) - 500, (384,)), 1e-4)

    return race({"kernels": step, "references": references_only()(step)}), {
        k: len(many) / v for k, v in scoring.items()
    }


def speed(folder):
    from surflow.kernels.cells import log_cell_mass
    from surflow.kernels.dispatch import references_only

    mixture = torch.randn(11, 3, 32, 384, requires_grad=True)
    cells = torch.tensor([0.2, 0.3, 0.1]).view(1, 3, 1, 1).repeat(11, 1, 2, 384)

    def masses():
        torch.autograd.grad(log_cell_mass(mixture, cells).sum(), mixture)

    alone = race({"kernel": masses, "reference": references_only()(masses)})
    row(
        "cell masses alone, value and gradient (ms)",
        *(f"{name} {t * 1e3:.2f}" for name, t in alone.items()),
    )
    row(
        "table",
        "step, kernels (ms)",
        "step, references (ms)",
        "ratio",
        "rows/s scored",
        "zuko NSF rows/s",
    )
    for name, columns, train, _ in tables(folder):
        step, rate = race_on(columns, train)
        steps = (
            f"{step['kernels'] * 1e3:.1f}",
            f"{step['references'] * 1e3:.1f}",
            f"{step['references'] / step['kernels']:.1f}",
        )
        row(name, *steps, f"{round(rate['ours'], -3):,.0f}", f"{round(rate['zuko'], -3):,.0f}")


def rows_a_second(columns, train):
    """It uses only the public interface, so any release can run it."""
    model = sf.fit(train, columns=columns, time_limit=15)
    many = train.sample(100_000, replace=True, random_state=0)
    tasks = {
        "score": lambda: model.log_prob(many),
        "gaussianize": lambda: model.gaussianize(many),
        "sample": lambda: model.sample(len(many)),
    }
    return [len(many) / seconds for seconds in race(tasks, rounds=3).values()]


def throughput(folder):
    """Beside the release whose `src` folder SURFLOW_RELEASE names."""
    row("table", "scored (1000/s)", "gaussianized", "sampled", "the release's three")
    for name, columns, train, _ in tables(folder):
        now = [f"{rate / 1000:.0f}" for rate in in_new_process(rows_a_second, columns, train)]
        before = [f"{rate / 1000:.0f}" for rate in in_release(rows_a_second, columns, train) or ()]
        row(name, *now, " / ".join(before))


if __name__ == "__main__":
    parts = {"scores": scores, "defaults": defaults, "few-rows": few_rows, "speed": speed}
    run(__doc__, parts | {"throughput": throughput})
