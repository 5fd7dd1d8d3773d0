"""A cell of a map, given the cells around it that are known.

These work on arrays, and know nothing of coordinates or calendars. Every answer has the same two
steps: kriging from the nearest known cells, and a network that corrects that.

- `orders` says which cells count as known: the earlier ones, or those outside a shape.
- `kriging` finds and weighs them, under a covariance that `covariance` fits.
- `maps` holds a stack of maps, and `climatology` what is usual at each of their places.
- `evidence` lays out what a cell can learn from: its own map, those before and after it, and the
  other variables. `inputs` turns the kriging of all that into a network's inputs.
- `cells` joins those into one variable's `Conditional`.

On those rest:

- `density`, the model, with its exact likelihood. `fitting` fits it, on examples from `hiding`.
- `filling`, which draws unknown cells from coarse to fine.
- `faults`, which finds spikes, blobs and stripes.

A downscaler uses the same kriging, with `coasts` and with the networks of `bounded`.
"""
