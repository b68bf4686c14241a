"""Rewrites of a plan, each in place. None changes a result by more than rounding."""

from kusari.compiling.passes.buffers import plan_buffers
from kusari.compiling.passes.elementwise import fuse_elementwise
from kusari.compiling.passes.epilogues import borrow_filters, fold_epilogues
from kusari.compiling.passes.tidying import drop_dead_work, drop_idle_views, unfold_accumulations
from kusari.plan import Plan

__all__ = ["borrow_filters", "plan_buffers", "simplify"]


def simplify(plan: Plan) -> None:
    """Leave as few calls as the passes can."""
    drop_idle_views(plan)
    unfold_accumulations(plan)
    drop_dead_work(plan)
    fold_epilogues(plan)
    fuse_elementwise(plan)
