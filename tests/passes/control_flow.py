"""HLO text with loops, branches and updates in place."""

import random

#: So that what reaches copy insertion is what the test wrote.
AS_WRITTEN = ("simplification", "layout", "post-fusion")


def loop(shapes, body, results, trips=3, initial=None):
    """A loop whose body sees its carries as a, b, c, ... The entry negates its arguments, so it owns them."""
    names = "abcdefgh"[: len(shapes)]
    state = f"(s32[], {', '.join(shapes)})"
    lines = "\n".join
    pairs = list(enumerate(zip(names, shapes, strict=True)))
    return f"""
        HloModule loop
        more {{
            s = {state} parameter(0)
            n = s32[] get-tuple-element(s), index=0
            limit = s32[] constant({trips})
            ROOT lt = pred[] compare(n, limit), direction=LT
        }}
        step {{
            s = {state} parameter(0)
            n = s32[] get-tuple-element(s), index=0
            {lines(f"{name} = {shape} get-tuple-element(s), index={k + 1}" for k, (name, shape) in pairs)}
            one = s32[] constant(1)
            next = s32[] add(n, one)
            {body}
            ROOT t = {state} tuple(next, {results})
        }}
        ENTRY main {{
            {lines(f"p{name} = {shape} parameter({k})" for k, (name, shape) in pairs)}
            {lines(f"own{name} = {shape} negate(p{name})" for _, (name, shape) in pairs)}
            zero = s32[] constant(0)
            first = {state} tuple(zero, {initial or ", ".join("own" + name for name in names)})
            ROOT w = {state} while(first), condition=more, body=step
        }}
    """


def random_program(seed):
    """Updates in place, loops and branches, nested, over a pool of arrays that are freely reused."""
    rng, computations = random.Random(seed), []
    array, numbers = "s32[16]", iter(range(10**6))
    three, state = f"({array}, {array}, {array})", f"(s32[], {array}, {array}, {array})"

    def block(pool, depth):
        lines = []

        def add(shape, text):
            lines.append(f"v{(number := next(numbers))} = {shape} {text}")
            return f"v{number}"

        for _ in range(rng.randint(1, 5)):
            x, y, z = rng.choices(pool, k=3)
            kind = rng.choice(["add", "update", "update", "constant"] + ["loop", "branch"] * (depth < 2))
            index = add("s32[]", f"constant({rng.randint(0, 12)})")
            if kind == "add":
                pool.append(add(array, f"subtract({x}, {add(array, f'reverse({y}), dimensions={{0}}')})"))
            elif kind == "constant":
                pool.append(
                    add(array, f"constant({{{', '.join(str(rng.randint(0, 99)) for _ in range(16))}}})")
                )
            elif kind == "update":
                part = add("s32[4]", f"slice({y}), slice={{[3:7]}}")
                pool.append(add(array, f"dynamic-update-slice({x}, {part}, {index})"))
            elif kind == "loop":
                first = add(state, f"tuple({add('s32[]', 'constant(0)')}, {x}, {y}, {z})")
                result = add(state, f"while({first}), condition={condition()}, body={callee(state, depth)}")
                pool += [add(array, f"get-tuple-element({result}), index={k}") for k in (1, 2, 3)]
            else:
                given, which = (
                    add(three, f"tuple({x}, {y}, {z})"),
                    add("s32[]", f"constant({rng.randint(-1, 2)})"),
                )
                branches = f"branch_computations={{{callee(three, depth)}, {callee(three, depth)}}}"
                result = add(three, f"conditional({which}, {given}, {given}), {branches}")
                pool += [add(array, f"get-tuple-element({result}), index={k}") for k in range(3)]
        return lines

    def define(lines):
        computations.append(f"c{len(computations)} {{\n" + "\n".join(lines) + "\n}")
        return f"c{len(computations) - 1}"

    def condition():
        counter = [f"s = {state} parameter(0)", "n = s32[] get-tuple-element(s), index=0"]
        test = [f"k = s32[] constant({rng.randint(0, 3)})", "ROOT lt = pred[] compare(n, k), direction=LT"]
        return define(counter + test)

    def callee(shape, depth):
        counted, pool = shape == state, ["a", "b", "c"]
        lines = [f"s = {shape} parameter(0)"]
        lines += [f"{x} = {array} get-tuple-element(s), index={k + counted}" for k, x in enumerate(pool)]
        lines += block(pool, depth + 1)
        if counted:
            lines += [
                "n = s32[] get-tuple-element(s), index=0",
                "one = s32[] constant(1)",
                "m = s32[] add(n, one)",
            ]
        results = [own if rng.random() < 0.2 else rng.choice(pool) for own in "abc"]
        return define([*lines, f"ROOT t = {shape} tuple({'m, ' * counted}{', '.join(results)})"])

    pool = ["a", "b"]
    lines = [f"a = {array} parameter(0)", f"b = {array} parameter(1)", *block(pool, 0)]
    define([*lines, f"ROOT t = {three} tuple({pool[-1]}, {', '.join(rng.choices(pool, k=2))})"])
    return "HloModule random\n" + "\n".join(computations[:-1]) + "\nENTRY " + computations[-1]
