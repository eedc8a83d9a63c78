"""Whether a Polars query gives its rows in the same order every time, judged from its plan."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import polars as pl
    from polars._plr import NodeTraverser


def require_query_order(query: pl.LazyFrame) -> None:
    import polars as pl

    # Only this walker shows a join's maintain_order. The optimiser would drop orders that nothing reads.
    as_written = query._ldf.with_optimizations(pl.QueryOptFlags.none()._pyoptflags)  # noqa: SLF001
    plan = as_written.visit()
    if step := _unordered_step(query, plan, plan.get_node()):
        raise ValueError(
            f"The query's {step} gives its rows in no fixed order, so results for each row could not be "
            "matched to them. Call .collect() first and pass the frame, or sort the query by a unique key."
        )


def _unordered_step(query: pl.LazyFrame, plan: NodeTraverser, place: int) -> str | None:
    """The step, at or before this one, that leaves the order open."""
    plan.set_node(place)
    inputs = plan.get_inputs()
    try:
        node = plan.view_current_node()
    except NotImplementedError as error:  # a Python function, which is shown only in this message
        if "GroupBy" in str(error) and "maintain_order: false" in str(error):
            return "group_by"
        node = None
    kind = type(node).__name__
    if kind == "GroupBy" and node.keys and not node.maintain_order and not _is_windowed(node.options):
        return "group_by"
    if kind == "Distinct" and not node.options[2]:  # maintain_order
        return "unique"
    if kind == "Select" and any(_is_unique(plan, column.node) for column in node.expr):
        return "unique"
    if kind == "Union" and not getattr(node, "maintain_order", True):
        return "union"
    if kind == "Join":
        sides = _ordering_sides(how=node.options[0], maintain_order=node.options[5])
        if not sides:
            return "join"
        inputs = [inputs[side] for side in sides]
    keys = _sort_columns(plan, [key.node for key in node.by_column]) if kind == "Sort" else None
    earlier = next(filter(None, (_unordered_step(query, plan, each) for each in inputs)), None)
    if earlier and kind == "Sort":
        return f"{earlier}, sorted with ties," if keys and _has_ties(query, keys) else None
    return earlier


def _is_windowed(options: object) -> bool:
    return any(getattr(options, window, None) is not None for window in ("dynamic", "rolling"))


def _ordering_sides(how: str | tuple[object, ...], maintain_order: str) -> tuple[int, ...]:
    """The inputs whose order decides a join's: 0 for the left, and 1 for the right."""
    if isinstance(how, tuple) and how[0] == "AsOf":
        return (0,)
    if maintain_order in ("left_right", "right_left"):
        return (0, 1)
    # An outer join also keeps unmatched rows from the other side.
    if maintain_order == "left" and how not in ("Full", "Right"):
        return (0,)
    if maintain_order == "right" and how not in ("Full", "Left"):
        return (1,)
    return ()


def _view(plan: NodeTraverser, expression: int) -> object:
    try:
        return plan.view_expression(expression)
    except NotImplementedError:
        return None


def _is_unique(plan: NodeTraverser, expression: int) -> bool:
    """Whether it is `.unique()`, without maintain_order."""
    return getattr(_view(plan, expression), "function_data", None) == ("unique", False)


def _sort_columns(plan: NodeTraverser, expressions: list[int]) -> list[str]:
    """The columns of a sort, or none if it has other keys too."""
    keys = [_view(plan, expression) for expression in expressions]
    names = [getattr(key, "name", "") for key in keys if type(key).__name__ == "Column"]
    return names if len(names) == len(keys) else []


def _has_ties(query: pl.LazyFrame, keys: list[str]) -> bool:
    """Runs the query. Keys that it does not keep cannot be checked, and are trusted."""
    import polars as pl

    if not set(keys) <= set(query.collect_schema().names()):
        return False
    return query.select(pl.struct(keys).is_duplicated().any()).collect().item()
