"""A cell of a time series, given the cells around it in time.

These work on a `Timeline`, which is a matrix of steps by columns, and know nothing of tables or
calendars. What all the answers share:

- `timeline` holds the steps, and cuts them into pieces.
- `climate` takes the season and each series' own level out of the cells' features, which leaves
  anomalies. The features, and the networks that give each `Conditional`, are in `correction`.

Looking back only, which gives an exact likelihood and a sampler:

- `memory` sums up the past as lags and moving averages.
- `likelihood` is the model, and `fitting` chooses its memory and trains it.
- `augmentation` adds gaps and jitter to the record on which it trains.
- `simulation` draws step by step, and `packing` hands the model to the kernel that does so.
- `stability` tunes long simulations to the record.
- `region` relates different series at one time, and correlates their draws.

Looking both ways, for gaps and faults:

- `smoother` conditions a Gaussian vector autoregression on whichever cells are known.
- `surroundings` describes each gap for the networks.
- `gaps` is the model, and `hiding` trains it by hiding known cells.
- `faults` finds spikes and stuck sensors, and `shifts` finds shifts of level.
"""
