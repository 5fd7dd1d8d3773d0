"""The kriging kernel against dense linear algebra, and the orders in which it is used."""

import numpy as np
import pytest
from scipy.linalg import solve_triangular

from surflow.conditionals.spatial import orders
from surflow.conditionals.spatial.covariance import Covariance
from surflow.conditionals.spatial.kriging import Canvas, krige


def covariance(down, across):
    return np.exp(-np.hypot(down / 2, across / 5)) + 0.1 * ((down == 0) & (across == 0))


@pytest.mark.parametrize("wraps", [False, True])
@pytest.mark.parametrize("search", [orders.EARLIER, orders.NEARBY, orders.Search(9, 24, "row")])
def test_means_variances_and_innovations_are_those_of_a_dense_solve(search, wraps, rng):
    values = rng.normal(size=(2, 9, 14, 3)).astype(np.float32)
    turns = np.where(rng.random((2, 9, 14)) < 0.3, orders.NEVER, rng.integers(50, size=(2, 9, 14)))
    cells = np.flatnonzero(turns < orders.NEVER)
    table = covariance(*np.mgrid[-30:31, -30:31])
    kriged = krige(table, Canvas(values, turns.astype(np.int32), 2, wraps), cells, search)

    crosses_the_seam = False
    for row, cell in enumerate(cells):
        own_map, y, x = np.unravel_index(cell, turns.shape)
        slots = kriged.slots[row][kriged.slots[row] >= 0]
        down, across = kriged.offsets[slots].numpy().astype(int).T
        crosses_the_seam |= ((x + across < 0) | (x + across > 13)).any()
        neighbours = (own_map, y + down, (x + across) % 14)
        assert (turns[neighbours] < turns[own_map, y, x]).all()
        assert len(set(zip(*neighbours[1:], strict=True))) == len(slots)
        assert search.shape != "row" or down.all()
        if not len(slots):
            assert kriged.deviations[row] ** 2 == pytest.approx(1.1)
            continue
        among = covariance(down[:, None] - down, across[:, None] - across)
        weights = np.linalg.solve(among, covariance(down, across))
        innovations = solve_triangular(np.linalg.cholesky(among), values[neighbours], lower=True)
        np.testing.assert_allclose(kriged.means[row], weights @ values[neighbours], atol=1e-5)
        variance = 1.1 - weights @ covariance(down, across)
        assert kriged.deviations[row] ** 2 == pytest.approx(variance, rel=1e-5)
        found = kriged.innovations[row, :, : len(slots)]
        np.testing.assert_allclose(found, innovations.T[:2], atol=1e-5)
    assert crosses_the_seam == wraps


def test_cells_of_one_turn_lie_four_strides_apart_and_coarse_ones_come_first():
    turns = orders.coarse_to_fine(70, 90, (5, 11))
    strides = orders.stride_of(turns)
    assert (strides == 1).mean() == pytest.approx(0.75, abs=0.01)
    for cells in orders.by_turn(np.flatnonzero(strides < 64), turns):
        places = np.column_stack(np.unravel_index(cells, turns.shape))
        assert not ((places - places[0]) % (4 * strides.ravel()[cells[0]])).any()


def test_the_fitted_covariance_has_the_fields_own_variogram(rng):
    rows, columns = (rho ** np.abs(np.subtract.outer(*[range(40)] * 2)) for rho in (0.6, 0.9))
    noise = rng.normal(size=(10, 40, 40))
    field = 3 * np.linalg.cholesky(rows) @ noise @ np.linalg.cholesky(columns).T
    fitted = Covariance()
    fitted.fit(np.where(rng.random(field.shape) < 0.2, np.nan, field), False, np.inf)
    table = fitted.table(40, 40)
    variogram = table[40, 40] - table[[41, 42, 40, 40], [40, 40, 41, 44]]
    np.testing.assert_allclose(variogram, 9 * (1 - np.array([0.6, 0.36, 0.9, 0.9**4])), rtol=0.2)
