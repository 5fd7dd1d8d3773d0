"""Finding wrong rows and cells, beside nearest neighbours, an isolation forest and a regression.

`sets` scores the 11 labelled sets, and `faults` injects faults into four weather stations. Needs
scikit-learn.
"""

import numpy as np
import pandas as pd
from common import row, run, timed
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler

import surflow as sf

SECONDS = 60
STATIONS = 4
FAULTS = ("rain × 10", "tmax / 10", "°F", "swapped extremes", "+8 K")
FAULTS_OF_A_KIND = 200


def split_set(path):
    """Half of the normal rows to train on; the other half; and the anomalies."""
    with np.load(path) as data:
        x, is_anomaly = data["X"].astype(float), data["y"] == 1
    normal = np.random.default_rng(0).permutation(x[~is_anomaly])
    return normal[: len(normal) // 2], normal[len(normal) // 2 :], x[is_anomaly]


def neighbour_distances(training, rows):
    scaler = StandardScaler().fit(training)
    neighbours = NearestNeighbors(n_neighbors=5).fit(scaler.transform(training))
    return neighbours.kneighbors(scaler.transform(rows))[0].mean(1)


def sets(folder):
    headings = ["surflow", "5 nearest neighbours", "isolation forest", "surflow's log_prob"]
    row("AUC", *headings, "normal rows with p < 0.05", "seconds to fit")
    row(*["---"] * 7)
    results = []
    for path in sorted((folder / "anomalies").glob("*.npz")):
        training, normal, anomalies = split_set(path)
        rows = np.concatenate([normal, anomalies])
        is_anomaly = np.arange(len(rows)) >= len(normal)
        model, seconds = timed(sf.fit, training, time_limit=SECONDS, seed=0, progress=False)
        found = model.anomalies(rows)
        scores = [
            found.score,
            neighbour_distances(training, rows),
            -IsolationForest(random_state=0).fit(training).score_samples(rows),
            np.nan_to_num(-model.log_prob(rows)),
        ]
        areas = [roc_auc_score(is_anomaly, score) for score in scores]
        results.append([*areas, (found.p_value[~is_anomaly] < 0.05).mean()])
        row(path.stem, *(f"{value:.3f}" for value in results[-1]), f"{seconds:.0f}")
    row("mean", *(f"{value:.3f}" for value in np.mean(results, 0)), "")


def stations(folder):
    """The complete days of four stations side by side. Every fifth year is held out."""
    long = pd.read_csv(folder / "series/trentino.csv.gz", parse_dates=["date"])
    long = long[long.station.isin(long.station.unique()[:STATIONS])]
    wide = long.pivot(index="date", columns="station").dropna()
    wide.columns = [f"{variable}_{station}" for variable, station in wide.columns]
    wide["day"] = wide.index.day_of_year
    is_held = wide.index.year % 5 == 0
    return wide[~is_held], wide[is_held]


def inject_faults(clean, seed, least_rain=1, least_tmax=-np.inf):
    """Copies of clean rows with one fault each, its kind, and the columns that it changed.

    Ten times no rain is no fault, so rain and tmax are rescaled only from these least values on.
    """
    rng = np.random.default_rng(seed)
    names = [name.removeprefix("tmax_") for name in clean if name.startswith("tmax_")]
    rows, kinds, changed = [], [], []
    for kind in FAULTS:
        for station in rng.choice(names, FAULTS_OF_A_KIND):
            rain, tmax, tmin = (f"{variable}_{station}" for variable in ("precip", "tmax", "tmin"))
            enough = {
                "rain × 10": clean[rain] >= least_rain,
                "tmax / 10": clean[tmax] >= least_tmax,
            }
            days = clean[enough[kind]] if kind in enough else clean
            day = days.iloc[rng.integers(len(days))].copy()
            either = rng.choice([tmax, tmin])
            changes = {
                "rain × 10": {rain: 10 * day[rain]},
                "tmax / 10": {tmax: day[tmax] / 10},
                "°F": {either: 1.8 * day[either] + 32},
                "swapped extremes": {tmax: day[tmin], tmin: day[tmax]},
                "+8 K": {either: day[either] + 8},
            }[kind]
            day[list(changes)] = list(changes.values())
            rows.append(day)
            kinds.append(kind)
            changed.append(list(changes))
    return pd.DataFrame(rows).reset_index(drop=True), np.array(kinds), changed


def regression_residuals(training, rows):
    """Each cell's residual, in deviations, from a regression on the others and the season."""

    def design(frame):
        angle = 2 * np.pi * frame.day / 365.25
        return np.column_stack([frame.drop(columns="day"), np.cos(angle), np.sin(angle)])

    precision = np.linalg.inv(np.cov(design(training).T))
    residuals = (design(rows) - design(training).mean(0)) @ precision / np.sqrt(np.diag(precision))
    return pd.DataFrame(np.abs(residuals[:, :-2]), columns=training.columns.drop("day"))


def compare_on_faults(model, training, clean, faulty, kinds, changed):
    rows = pd.concat([clean, faulty], ignore_index=True)
    found = model.anomalies(rows)
    residuals = regression_residuals(training, rows)
    methods = {
        "surflow": (found.score, found.column),
        "leave-one-out linear regression": (residuals.max(axis=1), residuals.idxmax(axis=1)),
    }
    row("", "recall at 1% false alarms", *FAULTS, "right column", "of those found")
    row(*["---"] * (4 + len(FAULTS)))
    for name, (scores, columns) in methods.items():
        is_found = scores.to_numpy()[len(clean) :] > scores[: len(clean)].quantile(0.99)
        blamed = zip(columns[len(clean) :], changed, strict=True)
        is_right = np.array([column in wrong for column, wrong in blamed])
        recalls = [is_found.mean(), *(is_found[kinds == kind].mean() for kind in FAULTS)]
        shares = [*recalls, is_right.mean(), is_right[is_found].mean()]
        row(name, *(f"{share:.3f}" for share in shares))


def faults(folder):
    training, clean = stations(folder)
    season = {"day": "circular:366:1"}
    model = sf.fit(
        training, given="day", columns=season, time_limit=SECONDS, seed=0, progress=False
    )
    print("\nRain of 1 mm or more, and any tmax")
    compare_on_faults(model, training, clean, *inject_faults(clean, seed=0))
    print("\nRain of 5 mm or more, and tmax of 10 °C or more")
    compare_on_faults(model, training, clean, *inject_faults(clean, 0, least_rain=5, least_tmax=10))

    p_values = model.anomalies(clean).p_value
    print(f"\nOf {len(clean):,} clean rows, {(p_values < 0.01).mean():.2%} have p < 0.01.")
    by_year = (p_values < 0.01).groupby(clean.index.year).mean()
    print("By year:", ", ".join(f"{year} {share:.1%}" for year, share in by_year.items()))
    longer = clean.assign(**{clean.columns[-2]: clean.iloc[:, -2] + 0.03})
    flagged = (model.anomalies(longer).p_value < 0.01).mean()
    print(f"With 0.03 K added to one reading of each, {flagged:.2%} have.")


if __name__ == "__main__":
    run(__doc__, {"sets": sets, "faults": faults})
