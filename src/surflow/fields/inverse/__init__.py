"""Inverse problems: fine fields seen through a forward operator, and their reconstruction.

The forward operator is a linear map A, such as block means or a retrieval matrix, and then perhaps
noise and rounding. A fine field x is determined by its noise-free observation y = A x and its
detail d, the coordinates of x in the null space of A. So its density factorises:

    log p(x) = log p(y) + log p(d | y) + log |det ∂(y, d)/∂x|

This is an inference surjection (Nielsen et al. 2020), and it is exact. To reconstruct, or
downscale, is to draw d from p(d | y), so every member of an ensemble reproduces the observation. If
what was recorded is a noisy or rounded y′, a third model, the denoiser q(y | y′), draws y first.

From the top down, the modules are:

    fit, fit_observed     fitting to fine fields, or to the operator's output alone
      arguments, weights, default_prior       what those fits check, align and assume
    model                 `InverseModel`, which a user holds and a model file names
      scores, reconstruction, exhibits        its likelihood, its ensembles and its report
    problem               `InverseProblem`, the fitted state that those three share
      geometry, coordinates, climatology      the two grids, and what is known of each place
      placement, bounds, plausibility         the land; the field's bounds; checks on the members
    factorised            `FactorisedDensity`, the formula above on tensors
      stages              each step of A, with a model of the detail that it loses
      kriged, profiles    the conditional models: of a map, and of a vector at each place
      numbers, trend      a map's free number, and what the coarser map says of it
      rasters, format1    the choice between `kriged` and the model in older files
      conditioning, constants

A tensor of fields has the shape (fields, levels, height, width), with NaN for missing values. A
profile is a map of one cell, and a plain map has one level. A field is called zero-inflated if,
like rain, it is never negative and has exact zeros.

References:
    Nielsen et al. (2020), SurVAE Flows: Surjections to Bridge the Gap between VAEs and Flows.
    <https://arxiv.org/abs/2007.02731>
"""
