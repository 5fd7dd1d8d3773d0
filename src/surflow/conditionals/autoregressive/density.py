"""The exact table model: how it is built, and how it scores, samples and gets ready to train."""

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from surflow.common.arguments import require_count
from surflow.common.errors import SurflowError
from surflow.common.registry import register
from surflow.conditionals.column.conditional import Conditional
from surflow.conditionals.column.mixture import Mixture
from surflow.conditionals.column.outcomes import NUMERIC
from surflow.conditionals.rules import RuleSet
from surflow.core.batches import batch_shape
from surflow.core.interfaces import Account, Density
from surflow.core.modules import ModuleList
from surflow.schema.columns import ColumnInfo
from surflow.spaces import Record, Space
from surflow.training import Rows, Task, now

from . import sequential
from .constants import DEFAULT_CONSTANTS, TableConstants
from .encoder import CodingFits, Encoder, Target
from .factors import Embed, Factors, NumericFactors, OutcomeFactors, Size
from .folds import FoldTask
from .members import OneMember, parameters_of_one
from .neighbours import Neighbours
from .reach import Reach
from .regression import Regression
from .relevance import relevance, sketch
from .stacking import PREDICTIONS, FoldRidges, Stack

ONE_MEMBER_ROWS = 500  # under so many, the calls cost more than the networks
SKETCH_ROWS = 8000  # from which the inputs of a wide table's networks are chosen


@register("AutoregressiveTable")
class AutoregressiveTable(Density):
    """p(row) = Π p(column | the columns before it), which is exact for every kind of column.

    Each column's conditional is P(outcome), times p(x | numeric) for an ordinary number. The first
    factor is a softmax. The second is a mixture of logistics around a linear prediction, and gives
    a rounded value the mass of its cell. Each factor has networks of its own, and is mixed with the
    column's marginal. The context holds the given columns, which come before all the others.

    To fit it, call `prepare`, train the tasks that it returns, and call `fit_marginal_weights`.
    Rows are float64, with NaN for a missing value and a label's position for a label.

    Args:
        order: the columns' positions, in the order in which they are modelled.
        hidden: the width of each network.
        depth: the hidden layers of each network.
        components: the logistic components in each mixture; an even number.
        members: the networks for each mixture, whose distributions are averaged. With 0 there are
            no networks at all, and the columns are independent.
        outcome_members: the networks for each softmax.
        waves: the frequencies of sines of each lattice column, which are further inputs that
            resolve fine structure.
        frequencies: how many each network learns for each earlier number, whose sines and cosines
            are further inputs.
        embeddings: whether each network learns a vector for each label of an earlier column that
            has many.
        products: the most products of features that each column's regression may select. With 0
            it is linear.
        stack_hidden: the width of the networks of a `Stack`, which predicts the first column from
            the given ones. With 0 there is none.
        constants: the other numbers that shape the model.

    Attributes:
        encoders: one for each modelled column, in the table's order. An encoder is no network. It
            writes its column's features, which later columns' networks read, into one shared
            (features, rows) tensor from `encoder.start` on. It returns the `Target` on which the
            column's own networks are scored. Those see only the features before `start`, which
            makes the model autoregressive.
        given: the encoders of the given columns.
        codings: for each modelled column, all that is fitted to it alone.
        factors: the networks, in groups of one shape.
        rules: those that the columns carry. They restrict each conditional, and may delay a column.
        stack: the prediction of the first column from the given ones, if there is one.
        pooled: whether `prepare` let the held-out rows train it, by folds.
        width: the number of features of all the columns together.

    References:
        Uria et al. (2013), RNADE: The real-valued neural autoregressive density-estimator.
        <https://arxiv.org/abs/1306.0186>
    """

    encoders: ModuleList[Encoder]
    given: ModuleList[Encoder]
    factors: ModuleList[Factors]
    _like: Tensor  # has the networks' dtype and device

    def __init__(
        self,
        order: Sequence[int] | None = None,
        hidden: int = 32,
        depth: int = 2,
        components: int = 16,
        members: int = 1,
        outcome_members: int = 1,
        waves: Sequence[float] = (),
        frequencies: int = 0,
        embeddings: bool = False,
        products: int = 0,
        stack_hidden: int = 0,
        constants: TableConstants = DEFAULT_CONSTANTS,
    ) -> None:
        super().__init__()
        require_count("hidden", hidden, 1, 2**14)
        require_count("components", components, 2, 2**10)
        require_count("frequencies", frequencies, 0, 64)
        require_count("products", products, 0, 64)
        require_count("stack_hidden", stack_hidden, 0, 2**14)
        for count, least in [(depth, 1), (members, 0), (outcome_members, 1)]:
            require_count("The number of layers or networks", count, least, 64)
        if components % 2:
            raise SurflowError(f"A table needs an even number of components, not {components}.")
        if not isinstance(constants, TableConstants):
            raise SurflowError(f"constants must be a TableConstants, not {constants!r}.")
        self.order = list(order or ())
        self.size = Size(hidden, depth, members)
        self.outcome_size = Size(min(hidden, constants.outcome_hidden), depth, outcome_members)
        self.components = components
        self.waves = waves
        self.frequencies = frequencies
        self.embeddings = embeddings
        self.products = products
        self.stack_hidden = stack_hidden
        self.pooled = False
        self.constants = constants
        self.register_buffer("_like", torch.empty(0), persistent=False)

    def build(self, space: Space, context: Space | None) -> None:
        if not isinstance(space, Record) or not isinstance(context, Record | None):
            raise SurflowError(f"it models the rows of a table, not {space}.")
        self.context = context
        self.order = self.order or list(range(space.size))
        if sorted(self.order) != list(range(space.size)):
            raise SurflowError(f"the order must have 0 to {space.size - 1} each once.")

        given = context.columns if context else ()
        # Without networks the columns are independent, so they have no rules.
        self.rules = RuleSet(space.columns, given) if self.size.members else RuleSet(())
        self.order = self.rules.reorder(self.order)
        chain: list[Encoder] = []
        for column in given:
            chain.append(self._encoder_after(chain, column, products=0))
        if self.stack_hidden and not given:
            raise SurflowError("a stack predicts from given columns, and there are none.")
        self.stack = Stack(chain, self.stack_hidden, self.constants) if self.stack_hidden else None
        for j in self.order:
            predictions = PREDICTIONS if self.stack and j == self.order[0] else 0
            chain.append(self._encoder_after(chain, space.columns[j], self.products, predictions))
        modelled = dict(zip(self.order, chain[len(given) :], strict=True))
        self.given = ModuleList(chain[: len(given)])
        self.encoders = ModuleList(modelled[j] for j in range(space.size))
        self.reach = Reach(self.given, self.encoders)
        self.codings = [encoder.coding for encoder in self.encoders]
        self.width = chain[-1].start + chain[-1].width
        self.factors = ModuleList(self._build_factors() if self.size.members else [])

        # Each column costs some Python for every batch of rows, and a softmax memory for every row.
        self.most_outcomes = max(coding.outcomes.learned for coding in self.codings)
        self.most_outcomes = max(self.most_outcomes, self.rules.longest_list)
        # A model without envelopes is of format 1, whose seeded samples depend on its batches.
        values_at_once = 2**18 if self.constants.column.tail_share else 2**17
        rows_for_speed = min(max(values_at_once // space.size, 4096), 2**17)
        rows_for_memory = max(2**21 // self.most_outcomes, 128)
        self.rows_at_once = min(rows_for_speed, rows_for_memory)

    def _encoder_after(
        self, chain: list[Encoder], column: ColumnInfo, products: int, predictions: int = 0
    ) -> Encoder:
        previous = chain[-1] if chain else None
        return Encoder(
            column, previous, self.waves, self.constants, self.embeddings, products, predictions
        )

    def _build_factors(self) -> list[Factors]:
        """The networks, in groups that can run as one batch.

        The groups are all small softmaxes, padded to one size; large softmaxes of equal size;
        mixtures on a line; and mixtures on a circle.
        """
        groups: dict[tuple[str, int], list[int]] = defaultdict(list)
        for j in self.order:
            coding = self.codings[j]
            learned = coding.outcomes.learned
            if learned > self.constants.one_hot_limit:
                groups["outcome", learned].append(j)
            elif learned > 1:
                groups["outcome", 0].append(j)
            if coding.outcomes.numeric:
                groups["numeric", coding.axis.circular].append(j)
        return [
            self._numeric_factors(columns) if kind == "numeric" else self._outcome_factors(columns)
            for (kind, _), columns in groups.items()
        ]

    def _embed(self) -> Embed:
        """The features that the networks embed. A wide table gets no learnt frequencies."""
        repeats = self.frequencies if self.width <= self.constants.max_inputs else 0
        values = self.encoders[self.order[-1]].earlier_values
        labels: dict[int, int] = {}
        for encoder in [*self.given, *self.encoders]:
            labels |= encoder.label_features
        return Embed([feature for feature in values for _ in range(repeats)], labels)

    def _outcome_factors(self, columns: list[int]) -> OutcomeFactors:
        visible = [self.encoders[j].start for j in columns]
        counts = [self.codings[j].outcomes.learned for j in columns]
        size = self.outcome_size
        if max(counts) > self.constants.many_outcomes:
            size = size._replace(members=1)
        return OutcomeFactors(columns, visible, size, counts, self.constants, self._embed())

    def _numeric_factors(self, columns: list[int]) -> NumericFactors:
        visible = [self.encoders[j].start for j in columns]
        circular = self.codings[columns[0]].axis.circular
        components = self.components
        if circular:
            components = min(components, self.constants.circular_components)
        return NumericFactors(
            columns, visible, self.size, components, circular, self.constants, self._embed()
        )

    # Scoring. Every value is known, so all the networks run at once.

    @property
    def accounts(self) -> list[Account]:
        columns = [coding.column for coding in self.codings]
        return [Account(str(column.name), "exact", describe_term(column)) for column in columns]

    def log_prob(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        return self.terms(x, context).sum(0)

    def terms(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        """(columns, *batch): the score of each column, given those before it."""
        if not self.factors:
            return self.marginal_terms(x)
        columns = _by_column(x)
        features, targets = self._encode(x, context)
        inputs = self._as_inputs(features)

        log_outcome: dict[int, Tensor] = {}
        log_numeric: dict[int, Tensor] = {}
        for factors in self.factors:
            stacked, log_marginal = self._stack_targets(factors, targets)
            log_network = factors.ensemble_log_prob(inputs, stacked)
            scores = factors.mix_with_marginal(log_network, log_marginal)
            by_column = log_numeric if isinstance(factors, NumericFactors) else log_outcome
            by_column.update(zip(factors.columns, scores, strict=True))

        certain = columns.new_zeros(columns.shape[1])  # for a column with one learned outcome
        terms = []
        for j, coding in enumerate(self.codings):
            outcome = log_outcome.get(j, certain)
            numeric = log_numeric.get(j)
            rows = coding.tail_rows(columns[j], targets[j].codes)
            if numeric is not None and len(rows):  # the kernel knows nothing of the envelope
                in_tail = self.conditional(j, features[:, rows])
                scores = in_tail.log_within_envelope(columns[j, rows], numeric[rows])
                numeric = numeric.index_put((rows,), scores)
            terms.append(coding.log_prob(columns[j], targets[j].codes, outcome, numeric))
        terms = sequential.within_rules(self, terms, x, context, features)
        return torch.stack(terms).reshape(len(terms), *x.shape[:-1])

    def marginal_terms(self, x: Tensor) -> Tensor:
        """(columns, *batch): the score of each column under its marginal."""
        columns = zip(self.codings, _by_column(x), strict=True)
        terms = [coding.marginal_log_prob(values) for coding, values in columns]
        return torch.stack(terms).reshape(len(terms), *x.shape[:-1])

    def allocate_features(self, batch: Sequence[int], context: Tensor | None) -> Tensor:
        """Room for the (features, rows) of a batch, with those of the given columns filled in."""
        rows = torch.Size(batch).numel()
        features = self._like.new_zeros(max(self.width, 1), rows, dtype=torch.float64)
        if context is not None:
            columns = context.expand(*batch, -1).reshape(-1, len(self.given)).T
            for encoder, values in zip(self.given, columns, strict=True):
                encoder.encode(values, features)
        if self.stack:
            self.stack.write(features, self.codings[self.order[0]])
        return features

    def _encode(self, x: Tensor, context: Tensor | None) -> tuple[Tensor, dict[int, Target]]:
        """The (features, rows), and each column as the networks' target."""
        features = self.allocate_features(x.shape[:-1], context)
        columns = _by_column(x)
        targets = {j: self.encoders[j].encode(columns[j], features) for j in self.order}
        return features, targets

    def _as_inputs(self, features: Tensor) -> Tensor:
        """(rows, features) in the networks' dtype, from (features, rows)."""
        return features.T.to(self._like.dtype, memory_format=torch.contiguous_format)

    def _stack_targets(
        self, factors: Factors, targets: dict[int, Target]
    ) -> tuple[list[Tensor], Tensor]:
        """The targets that `factors.log_prob` takes, and their (factors, rows) marginal scores."""
        dtype = self._like.dtype
        per_column = []
        log_marginals = []
        for j in factors.columns:
            target = targets[j]
            if isinstance(factors, NumericFactors):
                assert target.cells is not None and target.log_stretch is not None
                assert target.log_marginal is not None
                applies = target.codes == NUMERIC
                per_column.append([target.cells.to(dtype), target.log_stretch, applies.to(dtype)])
                log_marginals.append(target.log_marginal)
            else:
                coding = self.codings[j]
                codes = target.codes.clamp(0, coding.outcomes.learned - 1)
                applies = codes == target.codes
                per_column.append([codes, applies.to(dtype)])
                log_marginals.append(coding.log_frequencies[codes])
        stacked = [torch.stack(same).movedim(-1, 0) for same in zip(*per_column, strict=True)]
        return stacked, torch.stack(log_marginals)

    # Sampling and normal scores. These go through the columns one at a time.

    def conditional(
        self, j: int, features: Tensor, precise: bool = False, to_sample: bool = False
    ) -> Conditional:
        """Column j's distribution for each row, given the (features, rows) before it.

        `precise` runs its networks in float64. `to_sample` allows one that can only sample.
        """
        dtype = torch.float64 if precise else self._like.dtype
        coding = self.codings[j]
        # A model without an envelope is of format 1, whose seeded samples stay as they were.
        is_one_member = to_sample and coding.has_envelope and self.size.members > 1
        is_one_member &= features.shape[1] >= ONE_MEMBER_ROWS
        frequencies = coding.log_frequencies.exp()[:, None]

        # Where a factor has no networks, the marginal has all the weight.
        probabilities = frequencies.expand(-1, features.shape[1])
        mixture = None
        numeric_marginal_weight = 1.0
        for factors in self.factors:
            if j not in factors.columns:
                continue
            factor = factors.columns.index(j)
            networks, inputs = factors.select(factor, features, dtype)
            marginal_weight = factors.marginal_weight[factor].item()
            if isinstance(factors, OutcomeFactors):
                log_members = factors.log_probabilities(networks, inputs)[:, : len(frequencies)]
                ensemble = log_members.double().exp().mean(0)
                probabilities = ensemble.lerp(frequencies, marginal_weight)
            elif isinstance(factors, NumericFactors):
                regression = self.encoders[j].regression
                if is_one_member:
                    parameters = parameters_of_one(factors, networks, inputs)
                else:
                    parameters = factors.mixture_parameters(networks, inputs)
                prediction = regression.predict(features)
                mixture = Mixture.from_parameters(parameters, prediction, regression.spreads)
                numeric_marginal_weight = marginal_weight
        reach = self.reach.before(self.encoders[j].start, features) if coding.has_envelope else None
        conditional = Conditional(coding, probabilities, mixture, numeric_marginal_weight, reach)
        if is_one_member:
            return OneMember(conditional, lambda rows: self.conditional(j, features[:, rows]))
        return conditional

    @torch.no_grad()
    def sample(
        self, n: int | tuple[int, ...], context: Tensor | None = None, missing: bool = True
    ) -> Tensor:
        batch = batch_shape(n, context, self.context)
        return sequential.sample(self, batch, context, missing).reshape(*batch, len(self.order))

    @torch.no_grad()
    def gaussianize(self, x: Tensor, context: Tensor | None, missing: bool = True) -> Tensor:
        return sequential.gaussianize(self, x, context, missing)

    @torch.no_grad()
    def degaussianize(self, z: Tensor, context: Tensor | None, missing: bool = True) -> Tensor:
        return sequential.degaussianize(self, z, context, missing)

    # Fitting.

    @torch.no_grad()
    def prepare(
        self,
        x: Tensor,
        context: Tensor | None,
        weights: Tensor,
        training: int,
        folds: Tensor | None = None,
        train_stack: Callable[[Task], None] | None = None,
        fits: CodingFits | None = None,
        deadline: float = math.inf,
    ) -> list[Task]:
        """Fit all but the networks, and return a training task for each group of those.

        Args:
            x: (rows, columns) values.
            context: (rows, given columns) values, if there are given columns.
            weights: (rows,).
            training: how many of the first rows to fit to. The others are held out.
            folds: the fold of each training row, or of every row. In the second case the held-out
                rows, which must be in fold 0, train the model too. Each network then holds out a
                fold, and each task is a `FoldTask`, which fits its own marginal weights.
            train_stack: trains a stack's networks. A stack needs it, and folds.
            fits: the codings of earlier models of the same rows, to reuse.
            deadline: a column that falls behind the pace for it gets no linear prediction.
        """
        fits = fits or CodingFits(weights, training)
        self.pooled = folds is not None and len(folds) > training
        features = x.new_zeros(max(self.width, 1), len(x))
        if context is not None:
            for encoder, values in zip(self.given, context.T, strict=True):
                encoder.fit(values.contiguous(), features, fits)
        if self.stack:
            assert folds is not None and train_stack is not None
            coding = self.codings[self.order[0]]
            values = x[:, self.order[0]].contiguous()
            fits.fit(coding, values)
            rows = Rows.of(values, None, weights)
            self.stack.fit(features, coding, rows, folds, training, train_stack)
        targets = {}
        start = now()
        for done, j in enumerate(self.order):
            due = start + (deadline - start) * (0.1 + 0.9 * done / len(self.order))
            hurried = due < math.inf and now() > due
            values = x[:, j].contiguous()
            targets[j] = self.encoders[j].fit(values, features, fits, self.pooled, hurried)
        if self.width > self.constants.max_inputs:
            self._choose_inputs(sketch(features[:, :training], SKETCH_ROWS))
        inputs = self._as_inputs(features)
        del features  # the largest tensor here

        tasks = []
        task_rows = self._task_rows(inputs, targets, weights)
        for factors, rows in zip(self.factors, task_rows, strict=True):
            codings = [self.codings[j] for j in factors.columns]
            if isinstance(factors, OutcomeFactors):
                for prior, coding in zip(factors.prior, codings, strict=True):
                    prior[: coding.outcomes.learned, 0] = coding.log_frequencies
            elif isinstance(factors, NumericFactors) and folds is not None:
                factors.weigh_views(inputs, rows.tensors[1:], weights)
            names = []
            for coding in codings:
                names += [f"column {coding.column.name!r}"] * factors.members
            task = Task(factors, type(factors).log_prob, rows, rows, names, 1 / factors.members)
            if folds is not None and self.pooled:
                _, log_marginal = self._stack_targets(factors, targets)
                task = FoldTask.of(task, folds, log_marginal)
            else:
                task.rows = rows.subset(slice(training))
                # A copy, or these would keep the training rows in memory once those are replaced.
                task.held_out = rows.subset(torch.arange(training, len(x)))
            tasks.append(task)
        return tasks

    def _choose_inputs(self, sketched: Tensor) -> None:
        """Give each network that cannot read all earlier features those most relevant to it.

        Each numeric column has a feature for the mean square of the row's regression residuals so
        far. Those are nearly alike, so a network gets only the latest.

        Args:
            sketched: the features on some of the rows, scaled so that products are correlations.
        """
        limit = self.constants.max_inputs
        rankable = torch.ones(self.width, dtype=torch.bool, device=sketched.device)
        rankable[list(self.encoders[self.order[-1]].mean_squares)] = False
        for factors in self.factors:
            chosen_by_factor = factors.chosen.unflatten(0, (-1, factors.members))
            for chosen, j in zip(chosen_by_factor, factors.columns, strict=True):
                encoder = self.encoders[j]
                start = encoder.start
                if start <= limit:
                    continue
                own = slice(start, start + encoder.width)
                own_features = sketched[own][rankable[own]]
                strength = relevance(sketched[:start], own_features) * rankable[:start]
                if encoder.earlier_mean_squares:
                    # Correlations are at most 1, so this one is always chosen.
                    strength[encoder.earlier_mean_squares[-1]] += 1
                # A label's code correlates with nothing, but its embedding may matter.
                strength[[feature for feature in factors.labels.tolist() if feature < start]] += 1
                chosen[:] = strength.topk(limit).indices.sort().values

    @torch.no_grad()
    def encode_rows(self, x: Tensor, context: Tensor | None, weights: Tensor) -> list[Rows]:
        """Further rows to train on, for each of the tasks that `prepare` returned."""
        features, targets = self._encode(x, context)
        return self._task_rows(self._as_inputs(features), targets, weights)

    def _task_rows(self, inputs: Tensor, targets: dict[int, Target], weights: Tensor) -> list[Rows]:
        rows = []
        for factors in self.factors:
            stacked, _ = self._stack_targets(factors, targets)
            stacked = [tensor.contiguous() for tensor in stacked]
            for factor, j in enumerate(factors.columns):
                if self._is_always_determined(j):  # its networks then stall at once
                    stacked[-1][:, factor] = 0
            rows.append(Rows((inputs, *stacked), weights))
        return rows

    def _is_always_determined(self, j: int) -> bool:
        """Whether rules fix column j in every row, so that its networks would have no effect."""
        if j not in self.rules.determined:
            return False
        return not any(self.rules.columns[k].missing for k in [j, *self.rules.determined[j]])

    @torch.no_grad()
    def fit_marginal_weights(self, x: Tensor, context: Tensor | None, weights: Tensor) -> None:
        """Mix each factor with its marginal, in the proportion that suits these held-out rows."""
        features, targets = self._encode(x, context)
        inputs = self._as_inputs(features)
        for factors in self.factors:
            stacked, log_marginal = self._stack_targets(factors, targets)
            log_network = factors.ensemble_log_prob(inputs, stacked)
            applies = stacked[-1].T > 0  # the last target marks where each factor applies
            factors.fit_marginal_weight(log_network, log_marginal, applies, weights)

    def narrow_to_ensemble(self) -> None:
        """Finish a fit with a stack, whose mixture has learnt the size of out-of-fold errors."""
        if self.stack:
            self.encoders[self.order[0]].regression.spreads *= self.stack.error_ratio

    def without_held_out_rows(self) -> "AutoregressiveTable":
        """The model for which the held-out rows are new, and so can give an honest score.

        If they trained this one, that is a copy with only the networks that held them out, and
        with the regressions of the other rows. It scores a little lower than the whole ensemble.
        """
        if not self.pooled:
            return self
        table = copy.deepcopy(self)
        table.pooled = False
        if table.stack:
            table.encoders[self.order[0]].regression.spreads /= table.stack.error_ratio
        for module in table.modules():
            if isinstance(module, Factors | Regression | FoldRidges | Neighbours):
                module.forget_held_out()
        return table


def _by_column(x: Tensor) -> Tensor:
    """(columns, rows) from (*batch, columns)."""
    return x.reshape(-1, x.shape[-1]).T.contiguous()


def describe_term(column: ColumnInfo) -> str:
    """What a ledger says that the column's term scores."""
    noun = "an angle" if column.period else "a value"
    if column.labels and column.kind == "constant":
        outcomes = ["a constant"]
    elif column.labels:
        outcomes = [f"one of {len(column.labels)} labels"]
    elif column.listed:
        outcomes = [f"one of {len(column.atoms)} values"]
    elif column.step:
        outcomes = [f"{noun} in steps of {column.step:.6g}"]
    else:
        outcomes = [f"the density of {noun}"]

    if len(column.atoms) > 2 and not column.listed:
        outcomes.append(f"one of {len(column.atoms)} common values")
    elif not column.listed:
        outcomes += [f"exactly {atom:.6g}" for atom in column.atoms]
    if column.missing:
        outcomes.append("a gap")
    return ", or ".join(outcomes)
