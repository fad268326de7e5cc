"""From the JSON of an earlier format to today's, before anything else reads it.

Only this file knows what earlier releases wrote, and it imports none of xlab's classes, so they are free to
change. Each change to a stored record has a function here, which says what the older files meant in today's
terms, and a line in `_CHANGES`.
"""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

#: The format that this release writes.
FORMAT = 2

Json = dict[str, Any]


def upgraded(document: Json, format: int) -> Json:
    """`document`, which is in `format`, as today's format has it. The argument is left as it is."""
    if format == FORMAT:
        return document
    document = json.loads(json.dumps(document))
    for earlier in range(format, FORMAT):
        for change in _CHANGES[earlier]:
            change(document)
    return document


def _at(data: Any, path: str) -> Iterator[Json]:
    """The objects at a path of keys, such as "kernels.plan", through any lists. Absent ones are skipped."""
    if isinstance(data, list):
        for item in data:
            yield from _at(item, path)
    elif data is not None and not path:
        yield data
    elif data is not None:
        key, _, rest = path.partition(".")
        yield from _at(data.get(key), rest)


def _thunks(data: Json, path: str = "executable.thunks") -> Iterator[Json]:
    """Each thunk as {tag: fields}, those in loops and branches too."""
    for thunk in _at(data, path):
        yield thunk
        (fields,) = thunk.values()
        for nested in ("condition", "body", "branches"):
            yield from _thunks(fields, nested)


def _launches(document: Json) -> Iterator[Json]:
    yield from _at(document, "kernels.plan.launches")
    yield from _at(document, "steps.autotuning.kernels.search.trials.launches")


def _tag_thunks(document: Json) -> None:
    """Format 1 named a thunk by its class, as in "KernelThunk"."""
    for thunk in _thunks(document):
        name, fields = thunk.popitem()
        thunk[name.removesuffix("Thunk").lower()] = fields


def _add_source_text(document: Json) -> None:
    for frame in _at(document, "tables.frames"):
        frame["text"] = None


def _add_tensor_maps_and_clusters(document: Json) -> None:
    for launch in _launches(document):
        launch.update(tensor_maps=[], cluster=1)


def _make_products_library_calls(document: Json) -> None:
    """Format 1 knew one library, which had one result and multiplied no f8."""
    for thunk in _thunks(document):
        if gemm := thunk.pop("gemm", None):
            product, arguments = gemm["product"], gemm["arguments"]
            product["epilogue"]["scalars"], product["fast_accumulation"] = 0, False
            thunk["library"] = {
                "kernel": gemm["kernel"],
                "name": "cuBLASLt",
                "config": {"cuBLASLt": product},
                "arguments": arguments,
                "order": [*gemm["reads"], len(arguments) - 1],
                "workspace": None,
                "is_async": False,
            }


def _drop_folders_from_messages(document: Json) -> None:
    """A message named an instruction's line by its whole path, which saving again would pass on."""
    places = {
        "": "failure",
        "cannot_run": "message",
        "steps.events": "reason",
        "steps.decisions.refusal": "reason",
    }
    for path, key in places.items():
        for each in _at(document, path):
            if each.get(key):
                each[key] = re.sub(r"\(from [^\n()]*[/\\]", "(from ", each[key])


def _add_mutated_paths(document: Json) -> None:
    for module in _at(document, "tables.modules"):
        module["mutated"] = []


def _add_result_outlines(document: Json) -> None:
    for tables in _at(document, "tables"):
        tables["results"] = []
        for module in tables["modules"]:
            module["results"] = None


def _add_tile_steps(document: Json) -> None:
    for code in _at(document, "kernels.code"):
        code["steps"] = []


def _add_assumptions(document: Json) -> None:
    for plan in _at(document, "kernels.plan"):
        plan["assumes"] = ""


def _add_partitioning(document: Json) -> None:
    for executable in _at(document, "executable"):
        executable["partitioning"] = None
    for profile in _at(document, "profile"):
        profile.update(devices=1, is_alone=False)


def _add_profile_origin(document: Json) -> None:
    """Format 1 took no profile from a trace. Only XLA's history, which has no tables, says whether it did."""
    if "tables" not in document:
        document["is_traced"] = False


#: For each format, the changes that lead to the next, in order. Each edits a copy of the document in place.
_CHANGES: dict[int, tuple[Callable[[Json], None], ...]] = {
    1: (
        _tag_thunks,
        _make_products_library_calls,
        _add_source_text,
        _drop_folders_from_messages,
        _add_mutated_paths,
        _add_result_outlines,
        _add_partitioning,
        _add_tensor_maps_and_clusters,
        _add_tile_steps,
        _add_assumptions,
        _add_profile_origin,
    ),
}
