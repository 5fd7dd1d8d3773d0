"""The ledger of a fit's held-out rows."""

from surflow.conditionals.autoregressive.density import AutoregressiveTable
from surflow.core.ledger import Ledger
from surflow.flows.accounting import flow_ledger
from surflow.flows.flow import Flow
from surflow.training import Rows


def validation_ledger(flow: Flow, held_out: Rows) -> Ledger:
    """Score the held-out rows of any method's fit, by no part of the model that they trained."""
    table = flow.base
    if not (isinstance(table, AutoregressiveTable) and table.pooled):
        ledger, _ = flow_ledger(flow, held_out.x, held_out.context, 1)
        return ledger
    without = Flow(flow.space, [], table.without_held_out_rows(), flow.context).to(
        held_out.x.device
    )
    ledger, _ = flow_ledger(without, held_out.x, held_out.context, 1)
    return ledger._noting(
        "Four of the model's five networks trained on these rows, so only the fifth scores them. "
        "New rows tend to score a little higher."
    )
