"""Whole maps, in which each cell knows its neighbours: `fit(field, grid=...)`.

The mathematics is in `conditionals.spatial`. This folder takes xarray objects there and back.

    fit          describes the variables, finds the domain, holds out and trains
    model        `MapModel`, which a user holds; `exhibits` makes its report
    layout       what is remembered of the training grid, and how other data is matched to it
    stack        that data as one array, with the places and times of its cells
    tiles        runs a function over it piece by piece, with overlap, lazily if Dask holds it
    tasks        what is done to one tile; `accounts` makes its ledger
    clock        steps and seasons
    labels       the positions of labels
"""
