"""A run cut into *parts*, which the Source and Scopes views and the search box pick from and add up.

A part is all that one kernel does for one place.
"""

from typing import Any

from xlab.hlo.source import Frame
from xlab.record.attribution import Share, grouped, shares
from xlab.record.collectives import explained_collectives
from xlab.record.places import Scope
from xlab.record.scopes import ScopeNode, scope_tree
from xlab.record.wording import format_bytes, location
from xlab.views.places.scale import Scale
from xlab.views.source import code
from xlab.views.subject import Subject

#: The costliest scope is followed inward for as long as it holds this much of a run.
_NOTABLE = 0.25


def line_numbers(subject: Subject) -> dict[str, tuple[int, Frame | None]]:
    """The number by which answers refer to each line, and a frame of it."""
    frames = {str(each.place.frame): each.place.frame for each in shares(subject.record)}
    return {key: (number, frame) for number, (key, frame) in enumerate(frames.items())}


def attribution(subject: Subject) -> dict[str, Any]:
    record, scale, lines = subject.record, Scale(subject), line_numbers(subject)
    scopes: dict[Scope, int] = {}
    callees: dict[tuple[str, ...], int] = {}
    parts = [
        {
            "kernel": kernel.instruction.id,
            "line": lines[str(place.frame)][0],
            "scope": scopes.setdefault(place.scope, len(scopes)),
            "callees": callees.setdefault(place.callees, len(callees)),
            "phase": place.phase,
            "weight": float(f"{scale.total(own):.6g}"),
            "isFloor": scale.is_floor(own[0]),
            "bytes": sum(each.written_bytes for each in own),
            "peak": sum(each.peak_bytes for each in own),
            "ids": [each.instruction.id for each in own],
        }
        for (kernel, place), own in grouped(shares(record), lambda each: (each.kernel, each.place)).items()
    ]
    return {
        "caption": scale.caption,
        "isTime": scale.is_time,
        "peak": record.buffers.peak_bytes if record.buffers and parts else None,
        "kernels": {each.instruction.id: each.name for each in record.launched},
        "parts": parts,
        "lines": [_line(frame) for _, frame in lines.values()],
        "scopes": list(scopes),
        "callees": list(callees),
        "tree": _node(scope_tree(shares(record))),
    }


def _line(frame: Frame | None) -> dict[str, Any]:
    return {
        "label": location(frame) or "no source line",
        "number": frame and frame.line,
        "function": frame.function.rpartition("<locals>.")[2] if frame else "",
        "code": code(frame),
    }


def _node(node: ScopeNode[Share]) -> dict[str, Any]:
    children = [_node(each) for each in node.children]
    return {"path": node.path, "label": node.label, "instances": node.instances, "children": children}


def costliest(subject: Subject) -> dict[str, Any]:
    """For the line above every view: the costliest scope, after those around it, line and collective."""
    scale, every = Scale(subject), shares(subject.record)
    weight, total = scale.total, scale.total(every)
    node, scopes = scope_tree(every), list[dict[str, Any]]()
    while total and node.children:
        node = max(node.children, key=lambda each: weight(each.everything))
        if scopes and weight(node.everything) < _NOTABLE * total:
            break
        share = f"{weight(node.everything) / total:.0%}"
        scopes.append({"path": node.path, "label": node.label, "share": share})
    lines = grouped((each for each in every if each.place.frame), lambda each: str(each.place.frame))
    line = None
    if total and lines:
        key = max(lines, key=lambda each: weight(lines[each]))
        number, frame = line_numbers(subject)[key]
        line = {"line": number, "label": location(frame), "share": f"{weight(lines[key]) / total:.0%}"}
    sent = max(explained_collectives(subject.record), key=lambda each: each.cost, default=None)
    known = ", of what is known" * any(map(scale.is_floor, every))
    caption = f"{scale.title}, as shares of one run{known}"
    return {
        "title": "Costliest" if scale.is_time else "Most bytes",
        "caption": caption,
        "scopes": scopes,
        "line": line,
        "collective": sent and {"id": sent.id, "label": sent.kind, "size": format_bytes(sent.bytes)},
    }
