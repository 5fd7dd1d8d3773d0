"""`ArrayModel`: a fitted model of images or of token sequences."""

import copy
from functools import partial

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from surflow.common.arguments import require_count
from surflow.common.errors import SurflowError
from surflow.common.registry import register
from surflow.common.types import Table
from surflow.core.ledger import Ledger
from surflow.core.randomness import random_permutation, seeded
from surflow.flows.flow import Flow
from surflow.layers import Drop
from surflow.model.base import NO_KNOWN
from surflow.model.flow_model import FlowModel
from surflow.report import Exhibits, find_culprits
from surflow.schema.inspection import Schema
from surflow.schema.shapes import as_array, as_tokens
from surflow.spaces import Real

from .baseline import with_baseline
from .info import ArrayInfo, in_order_of


@register("ArrayModel")
class ArrayModel(FlowModel):
    """A flow that takes and returns images or sequences in the form of its training data.

    The methods are those of `Model`. If the fit had labels, each takes them as `given`.

    Args:
        info: converts between the user's arrays and the flow's.
        flow: the density.
    """

    _kind = "array"

    def __init__(self, info: ArrayInfo, flow: Flow) -> None:
        self._modelled = info.channels
        self._given = (info.classes,) if info.classes else ()
        super().__init__(Schema([*self._modelled, *self._given]), flow)
        self._info = info

    def __repr__(self) -> str:
        return f"Model of {self._observation}, {self._flow.status}\n{self.schema!r}"

    def log_prob(
        self, data: Table, *, given: Table | None = None, k: int = 1, seed: int | None = None
    ) -> np.ndarray:
        with seeded(seed):
            x, context = self._read(data, given)
            return self._log_prob_rows(x, context, k)

    def ledger(
        self, data: Table, *, given: Table | None = None, k: int = 1, seed: int | None = None
    ) -> Ledger:
        ledger, _ = self._ledger_and_scores(data, given=given, k=k, seed=seed)
        return ledger

    def _ledger_and_scores(
        self, data: Table, *, given: Table | None = None, k: int = 1, seed: int | None = None
    ) -> tuple[Ledger, np.ndarray]:
        x, context = self._read(data, given)
        ledger, scores = self._flow._ledger_and_scores(x, context, k=k, seed=seed)
        if count := self._info.count_new_tokens(x):
            note = f"{count:,} tokens that training never showed were scored as very unlikely."
            ledger = ledger._as_bound(note)
        return with_baseline(ledger, x.cpu().numpy()), scores.cpu().numpy()

    def terms(
        self, data: Table, *, given: Table | None = None, seed: int | None = None
    ) -> pd.DataFrame:
        with seeded(seed):
            x, context = self._read(data, given)
            terms = self._terms_of_rows(x, context)
        return pd.DataFrame(terms, columns=self._term_names)

    def sample(
        self,
        n: int,
        *,
        given: Table | None = None,
        known: Table | None = None,
        missing: bool = True,
        seed: int | None = None,
    ) -> np.ndarray | list[str]:
        if known is not None:
            raise SurflowError(NO_KNOWN)
        require_count("The number of samples", n, 0)
        context = self._read_context(given)
        with seeded(seed):
            return self._info.write(self._sample_rows(n, context))

    def gaussianize(
        self,
        data: Table,
        *,
        given: Table | None = None,
        missing: bool = True,
        seed: int | None = None,
    ) -> np.ndarray:
        """Map images to the flow's latent values, laid out in the images' shape.

        Images have no missing values, so `missing` changes nothing.
        """
        flow = self._float64_flow()
        with seeded(seed):
            x, context = self._read(data, given)
            z = self._in_chunks(partial(_encode_all_scales, flow), x, context)
        return self._info.to_user_axes(z)

    def degaussianize(
        self, z: Table, *, given: Table | None = None, missing: bool = True
    ) -> np.ndarray | list[str]:
        flow = self._float64_flow()
        scores = self._tensor(self._info.to_flow_axes(np.asarray(z, float)).copy())
        if not scores.isfinite().all():
            raise SurflowError("The Gaussian scores hold NaN or infinity.")
        context = self._read_context(given, len(scores))
        return self._info.write(self._in_chunks(partial(_decode_all_scales, flow), scores, context))

    def _read(self, data: Table, given: Table | None) -> tuple[Tensor, Tensor | None]:
        """Convert observations and their labels to the flow's x and context."""
        x = self._tensor(self._info.read(data))
        labels = in_order_of(data, given, "the labels")
        return x, self._read_context(labels, len(x))

    def _read_context(self, given: Table | None, rows: int | None = None) -> Tensor | None:
        labels = self._info.read_labels(given, rows)
        return None if labels is None else self._tensor(labels)

    def _float64_flow(self) -> Flow:
        """Copy the flow in float64. Each layer draws outliers in, so a deep inverse needs that."""
        if self._info.vocabulary or not isinstance(self._flow.latent, Real):
            raise SurflowError(
                "Tokens have no one Gaussian score each. A model of a table can gaussianize labels."
            )
        return copy.deepcopy(self._flow).double()

    # ---- What `report` and `compare` ask for

    @property
    def _observation(self) -> str:
        return f"arrays of shape {self._info.shape}"

    def _status_on(self, data: Table) -> str:
        x = self._info.read(data)
        return "bound" if self._info.count_new_tokens(x) else self._flow.status

    def _exhibits(
        self,
        data: Table,
        given: Table | None,
        scores: Table,
        typical: np.ndarray,
        worst: np.ndarray,
    ) -> Exhibits:
        array = as_array(data)
        labels = None if given is None else np.asarray(in_order_of(data, given, "the labels"))

        def labels_at(rows: np.ndarray) -> np.ndarray | None:
            return None if labels is None else labels[rows]

        # The data may be sorted by label, and only the first few rows are pictured.
        typical = typical[random_permutation(len(typical)).numpy()]
        real = array[typical]
        per_label = len(real) if labels is None else 1
        samples = np.asarray(self.sample(per_label, given=labels_at(typical)))

        usual_terms = self.terms(real, given=labels_at(typical)).median()
        worst_terms = self.terms(array[worst], given=labels_at(worst))
        names = [f"row {row}" for row in worst]
        worst_scores = np.asarray(scores)[worst]
        exhibits = Exhibits(find_culprits(names, worst_scores, worst_terms, usual_terms))

        pictured = {
            "data": real[:36],
            "samples": samples[:36],
            "the least likely": array[worst[:9]],
        }
        if self._info.vocabulary:
            column = "tokens"
            real = as_tokens(real).astype(str)
            samples = as_tokens(samples).astype(str)
            separator = "" if self._info.dtype == "text" else " "
            exhibits.texts = {
                title: [separator.join(map(str, row)) for row in rows[:6]]
                for title, rows in pictured.items()
            }
        else:
            column = "all pixels"
            exhibits.images = _as_bytes(pictured, real)
            z = self.gaussianize(real[:100], given=labels_at(typical[:100]))
            exhibits.z = pd.DataFrame({column: z.ravel()})
        exhibits.real = pd.DataFrame({column: real.ravel()})
        exhibits.samples = pd.DataFrame({column: samples.ravel()})
        exhibits.two_sample_sides = (real, samples)
        return exhibits


def _encode_all_scales(flow: Flow, x: Tensor, context: Tensor | None) -> Tensor:
    """Map images to the parts that the flow factors out and its last latent, in the images' shape.

    The flow scores each of those parts as standard normal, so they need no further map.
    """
    parts: list[Tensor] = []
    for layer in flow.layers:
        if isinstance(layer, Drop):
            x, *rest = layer.split.split(x)
            parts += rest
        else:
            x, _ = layer.encode(x, context)
    z = torch.cat([part.flatten(1) for part in [*parts, x]], 1)
    return z.unflatten(1, flow.space.shape)


def _decode_all_scales(flow: Flow, z: Tensor, context: Tensor | None) -> Tensor:
    """Invert `_encode_all_scales`."""
    spaces = [layer.rest[0] for layer in flow.layers if isinstance(layer, Drop)]
    spaces.append(flow.latent)
    pieces = z.double().flatten(1).split([space.size for space in spaces], 1)
    parts = [piece.unflatten(1, space.shape) for piece, space in zip(pieces, spaces, strict=True)]
    x = parts.pop()
    for layer in reversed(flow.layers):
        if isinstance(layer, Drop):
            x = layer.split.merge(x, parts.pop())
        else:
            x = layer.decode(x, context)
    return x


def _as_bytes(sets: dict[str, np.ndarray], real: np.ndarray) -> dict[str, np.ndarray]:
    """Put sets of images on one scale of 0 to 255, which spans nearly all the real pixels."""
    limits = [0, 255] if real.dtype == np.uint8 else np.quantile(real.astype(float), [0.001, 0.999])
    return {title: np.interp(x, limits, [0, 255]).astype(np.uint8) for title, x in sets.items()}
