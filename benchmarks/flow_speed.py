"""Training steps, scoring and sampling of flows of equal size, beside zuko, nflows and flowjax.

For `gaussianization`, set SURFLOW_RELEASE to the `src` folder of a release to compare with.
"""

import torch
import zuko
from common import in_release, race, row, run

from surflow import Flow, densities, layers, maps, spaces

BATCH, ROWS = 512, 2048  # for a training step; for scoring and sampling
TASKS = ("step", "score", "sample")


def torch_tasks(module, log_prob, sample, size):
    optimizer = torch.optim.Adam(module.parameters(), 1e-5, fused=True)
    batch, rows = torch.randn(BATCH, size), torch.randn(ROWS, size)

    def step():
        optimizer.zero_grad()
        (-log_prob(batch).mean()).backward()
        optimizer.step()

    return step, torch.no_grad()(lambda: log_prob(rows)), torch.no_grad()(lambda: sample(ROWS))


def surflow_tasks(size, stack):
    flow = Flow(spaces.Real(size), stack, densities.Normal())
    with torch.no_grad():  # away from the identity, which would flatter the inverse
        for parameter in flow.parameters():
            parameter += torch.randn_like(parameter) * (0.2 if parameter.ndim == 3 else 0.02)
    return torch_tasks(flow, flow.log_prob, flow.sample, size)


def zuko_tasks(size, flow):
    return torch_tasks(flow, lambda x: flow().log_prob(x), lambda n: flow().sample((n,)), size)


def nflows_tasks(size):
    import nflows.distributions
    import nflows.flows
    import nflows.nn.nets
    import nflows.transforms

    def net(inputs, outputs):
        network = nflows.nn.nets.MLP([inputs], [outputs], [128, 128])
        plain = network.forward
        network.forward, network.hidden_features = lambda x, context: plain(x), 128
        return network

    couplings = [
        nflows.transforms.PiecewiseRationalQuadraticCouplingTransform(
            (torch.arange(size) + number) % 2, net, num_bins=8, tails="linear", tail_bound=5.0
        )
        for number in range(8)
    ]
    flow = nflows.flows.Flow(
        nflows.transforms.CompositeTransform(couplings), nflows.distributions.StandardNormal([size])
    )
    return torch_tasks(flow, flow.log_prob, flow.sample, size)


def flowjax_tasks(size):
    import equinox as eqx
    import jax
    import optax
    from flowjax.bijections import RationalQuadraticSpline
    from flowjax.distributions import StandardNormal
    from flowjax.flows import coupling_flow

    key, spline = (
        jax.random.key(0),
        RationalQuadraticSpline(knots=7, interval=5),
    )  # 7 inner knots: 8 bins
    flow = coupling_flow(
        key,
        base_dist=StandardNormal((size,)),
        transformer=spline,
        flow_layers=8,
        nn_width=128,
        nn_depth=2,
    )
    batch, rows = jax.random.normal(key, (BATCH, size)), jax.random.normal(key, (ROWS, size))
    parameters, static = eqx.partition(flow, eqx.is_inexact_array)
    optimizer = optax.adam(1e-5)
    state = optimizer.init(parameters)

    @jax.jit
    def step(parameters, state, batch):
        gradients = jax.grad(lambda p: -eqx.combine(p, static).log_prob(batch).mean())(parameters)
        updates, state = optimizer.update(gradients, state)
        return optax.apply_updates(parameters, updates), state

    score = jax.jit(lambda p, x: eqx.combine(p, static).log_prob(x))
    sample = jax.jit(lambda p, key: eqx.combine(p, static).sample(key, (ROWS,)))
    calls = (step, parameters, state, batch), (score, parameters, rows), (sample, parameters, key)
    return [lambda f=f, a=arguments: jax.block_until_ready(f(*a)) for f, *arguments in calls]


def conditioner_tasks(size):
    """The eight networks alone: the least that any coupling flow in PyTorch could cost."""
    halves = [(size // 2, size - size // 2), (size - size // 2, size // 2)] * 4
    linear, relu = torch.nn.Linear, torch.nn.ReLU
    nets = torch.nn.ModuleList(
        torch.nn.Sequential(
            linear(kept, 128), relu(), linear(128, 128), relu(), linear(128, 23 * changed)
        )
        for kept, changed in halves
    )

    def outputs(x):
        return sum(net(x[:, : net[0].in_features]).sum(1) for net in nets)

    return torch_tasks(nets, outputs, lambda n: outputs(torch.randn(n, size)), size)


def report(size, contenders, rounds, release=None):
    results = [
        race({name: tasks[j] for name, tasks in contenders.items()}, rounds)
        for j in range(len(TASKS))
    ]
    if release:
        for result, task in zip(results, TASKS, strict=True):
            result["the release"] = release[task]
    for name in results[0]:
        step, score, sample = (result[name] for result in results)
        ratios = " / ".join(f"{result[name] / result['surflow']:.2f}" for result in results)
        row(
            size,
            name,
            f"{step * 1e3:.1f}",
            f"{ROWS / score / 1e3:.1f}",
            f"{ROWS / sample / 1e3:.1f}",
            ratios,
        )


HEADINGS = "D", "library", "step (ms)", "scored (1000/s)", "sampled (1000/s)", "time over surflow's"


def gaussianization_tasks(size):
    torch.manual_seed(0)
    stack = [layers.Marginal(maps.LogisticMixture(16))]
    for _ in range(19):
        stack += [layers.Householder(), layers.Marginal(maps.LogisticMixture(16))]
    return surflow_tasks(size, stack)


def gaussianization_seconds(size):
    return race(dict(zip(TASKS, gaussianization_tasks(size), strict=True)), rounds=5)


def gaussianization(folder):
    row(*HEADINGS)
    for size in (8, 43):
        peer = zuko.flows.GF(size, transforms=20, components=16)
        contenders = {"surflow": gaussianization_tasks(size), "zuko": zuko_tasks(size, peer)}
        report(size, contenders, 7, release=in_release(gaussianization_seconds, size))


def coupling(folder):
    row(*HEADINGS)
    for size in (8, 43):
        stack = [layers.Coupling(maps.Spline(8), swap=number % 2 == 1) for number in range(8)]
        spline = {"univariate": zuko.transforms.MonotonicRQSTransform, "shapes": [(8,), (8,), (7,)]}
        contenders = {
            "surflow": surflow_tasks(size, stack),
            "flowjax": flowjax_tasks(size),
            "zuko": zuko_tasks(
                size, zuko.flows.NICE(size, transforms=8, hidden_features=(128, 128), **spline)
            ),
            "nflows": nflows_tasks(size),
            "conditioners alone": conditioner_tasks(size),
        }
        report(size, contenders, rounds=7)


if __name__ == "__main__":
    run(__doc__, {"gaussianization": gaussianization, "coupling": coupling})
