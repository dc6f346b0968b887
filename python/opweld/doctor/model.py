"""Judges each custom node of a model in each engine."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from opweld import Operator
from opweld.doctor import graph
from opweld.doctor.findings import Verdict
from opweld.doctor.fit import fit
from opweld.doctor.lookup import LOOKUPS


@dataclass
class Group:
    """Nodes of one kind that fare alike."""

    domain: str
    op_type: str
    nodes: list[str]
    engines: dict[str, Verdict]

    def is_sound(self, strict: bool) -> bool:
        """Unless `strict`, an engine that cannot run the operator at all is excused by another."""
        causes = [{p.cause for p in verdict.problems} for verdict in self.engines.values()]
        if strict:
            return not any(causes)
        return not all(causes) and all(found <= {"unsupported"} for found in causes)


def examine(path: Path, operators: Sequence[Operator], engines: Sequence[str]) -> list[Group]:
    groups: dict[str, Group] = {}

    def visit(node: graph.Node) -> list[graph.Tensor] | None:
        named = [operator for operator in operators if operator.schema.model_name == node.op_type]
        ours = [operator for operator in named if operator.schema.domain == node.domain]
        if (node.is_standard and not named) or (node.is_call and not ours):
            return None
        verdicts = {engine: LOOKUPS[engine](node, operators) for engine in engines}
        group = Group(node.domain, node.op_type, [], verdicts)
        groups.setdefault(repr(group), group).nodes.append(" > ".join(node.path))
        # A wrong domain must not hide what is wrong with the nodes that follow.
        return fit(node, (ours or named)[0]).outputs if named and not node.is_standard else None

    graph.walk(graph.load(path), visit)
    return list(groups.values())
