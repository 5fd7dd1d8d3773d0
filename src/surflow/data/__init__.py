"""The table that comes with the package."""

from importlib import resources

import pandas as pd


def example_weather() -> pd.DataFrame:
    """26,115 hourly records from New York's three airports in 2013, from nycflights13 (CC0)."""
    with resources.files(__name__).joinpath("nyc-weather-2013.csv.gz").open("rb") as file:
        return pd.read_csv(file, compression="gzip")
