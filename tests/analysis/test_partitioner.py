"""The partitions that XLA's own partitioner gives for the same graphs."""

import xlab
from xlab.analysis import partitioner
from xlab.analysis.partitioner import partition

ADD = "sum {\na = f32[] parameter(0)\nb = f32[] parameter(1)\nROOT c = f32[] add(a, b)\n}"


def split(text, roots=(), heroes=()):
    computation = xlab.parse(f"{ADD}\nENTRY fused_computation {{\n{text}\n}}").entry
    chosen = [each for each in computation if each.name in heroes]
    return partition(computation, lambda each: each.name in roots, chosen)


def names(found):
    return [{each.name for each in subgraph.instructions} for subgraph in found.subgraphs]


def test_each_level_of_a_diamond_of_slices_is_a_subgraph():
    lines = ["add0 = f32[6] parameter(0)"]
    for level in range(1, 5):
        shape, n = f"f32[{6 - level}]", 7 - level
        lines.append(f"left{level} = {shape} slice(add{level - 1}), slice={{[0:{n - 1}]}}")
        lines.append(f"right{level} = {shape} slice(add{level - 1}), slice={{[1:{n}]}}")
        lines.append(f"add{level} = {shape} add(left{level}, right{level})")
    found = split("\n".join(lines))
    assert names(found) == [{f"left{n}", f"right{n}", f"add{n}"} for n in (4, 3, 2, 1)] + [{"add0"}]
    assert [each.no_compute for each in found.subgraphs] == [False] * 4 + [True]
    assert found.subgraphs[0].name == "fused_computation_add4"


def test_a_concatenate_of_separate_operands_is_one_subgraph():
    found = split("""
        p0 = f32[6] parameter(0)
        p1 = f32[6] parameter(1)
        neg = f32[6] negate(p0)
        exp = f32[6] exponential(p1)
        ROOT both = f32[12] concatenate(neg, exp), dimensions={0}""")
    assert len(found.subgraphs) == 1


def test_a_value_in_two_branches_of_a_concatenate_is_a_root():
    found = split("""
        p0 = f32[6] parameter(0)
        p1 = f32[6] parameter(1)
        log = f32[6] log(p0)
        neg = f32[6] negate(log)
        add = f32[6] add(log, p1)
        exp = f32[6] exponential(add)
        ROOT both = f32[12] concatenate(neg, exp), dimensions={0}""")
    assert names(found) == [{"p1", "neg", "add", "exp", "both"}, {"p0", "log"}]


def test_a_tuple_is_the_root_of_its_operands():
    found = split("""
        p0 = f32[6] parameter(0)
        p1 = f32[6] parameter(1)
        add = f32[6] add(p0, p1)
        sub = f32[6] subtract(p0, p1)
        ROOT both = (f32[6], f32[6]) tuple(add, sub)""")
    assert [each.root.name for each in found.subgraphs] == ["both"]


def test_a_forced_root_starts_a_subgraph():
    text = """
        p0 = f32[16,32] parameter(0)
        p1 = f32[16,32] parameter(1)
        add = f32[16,32] add(p0, p1)
        moved = f32[32,16] transpose(add), dimensions={1,0}
        exp = f32[32,16] exponential(moved)
        ROOT tanh = f32[32,16] tanh(exp)"""
    assert names(split(text, roots=["moved"])) == [{"exp", "tanh"}, {"p0", "p1", "add", "moved"}]


def test_a_subgraph_of_movement_does_no_compute():
    text = """
        p0 = f32[16,32] parameter(0)
        flipped = f32[16,32] reverse(p0), dimensions={0}
        moved = f32[32,16] transpose(flipped), dimensions={1,0}
        ROOT tanh = f32[32,16] tanh(moved)"""
    found = split(text, roots=["moved"])
    assert names(found) == [{"tanh"}, {"p0", "flipped", "moved"}]
    assert [each.no_compute for each in found.subgraphs] == [False, True]


def test_a_value_needed_at_two_indices_is_a_root():
    found = split("""
        p0 = f32[10,10] parameter(0)
        p1 = f32[10,10] parameter(1)
        add = f32[10,10] add(p0, p1)
        moved = f32[10,10] transpose(add), dimensions={1,0}
        ROOT sub = f32[10,10] subtract(add, moved)""")
    assert names(found) == [{"moved", "sub"}, {"p0", "p1", "add"}]


def test_two_slices_of_one_concatenate():
    found = split("""
        p0 = f32[1] parameter(0)
        p1 = f32[16] parameter(1)
        both = f32[17] concatenate(p0, p1), dimensions={0}
        head = f32[1] slice(both), slice={[0:1]}
        tail = f32[16] slice(both), slice={[1:17]}
        ROOT out = (f32[1], f32[16]) tuple(head, tail)""")
    assert names(found) == [{"head", "tail", "out"}, {"p0", "p1", "both"}]


def test_a_dynamic_update_slice_joins_its_user():
    found = split("""
        x = f32[20,30] parameter(0)
        u = f32[5,6] parameter(1)
        i = s32[] parameter(2)
        j = s32[] parameter(3)
        updated = f32[20,30] dynamic-update-slice(x, u, i, j)
        ROOT neg = f32[20,30] negate(updated)""")
    assert len(found.subgraphs) == 1


def test_a_scatter_takes_in_its_indices():
    found = split("""
        x = f32[10,5] parameter(0)
        ids = s32[8,1] parameter(1)
        u = f32[16] parameter(2)
        iota = s32[8,1] iota(), iota_dimension=0
        both = s32[8,2] concatenate(iota, ids), dimensions={1}
        flat = s32[16,1] bitcast(both)
        rows = f32[16,5] broadcast(u), dimensions={0}
        ROOT y = f32[10,5] scatter(x, flat, rows), update_window_dims={1}, inserted_window_dims={0},
            scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=sum""")
    assert len(found.subgraphs) == 1


def test_indices_shared_by_a_gather_and_its_mask():
    found = split("""
        table = f32[10,5] parameter(0)
        ids = s32[8] parameter(1)
        zero = s32[] constant(0)
        zeros = s32[8] broadcast(zero), dimensions={}
        nine = s32[] constant(9)
        nines = s32[8] broadcast(nine), dimensions={}
        clamped = s32[8] clamp(zeros, ids, nines)
        column = s32[8,1] bitcast(clamped)
        rows = f32[8,5] gather(table, column), offset_dims={1}, collapsed_slice_dims={0}, start_index_map={0},
            index_vector_dim=1, slice_sizes={1,5}
        positive = pred[8] compare(clamped, zeros), direction=GT
        mask = pred[8,5] broadcast(positive), dimensions={0}
        nan = f32[] constant(nan)
        nans = f32[8,5] broadcast(nan), dimensions={}
        ROOT y = f32[8,5] select(mask, rows, nans)""")
    assert len(found.subgraphs) == 1


def test_axes_of_size_one_do_not_matter():
    found = split("""
        x = f32[2,3,4] parameter(0)
        many = f32[1,2,1,1,3,1,4,1] bitcast(x)
        ROOT y = f32[1,2,1,1,3,1,4,1] copy(many)""")
    assert len(found.subgraphs) == 1


def test_an_epilogue_takes_its_heros_value():
    text = """
        p0 = f32[4] parameter(0)
        zero = f32[] constant(0)
        total = f32[] reduce(p0, zero), dimensions={0}, to_apply=sum
        one = f32[1] bitcast(total)
        log = f32[1] log(one)
        sign = f32[1] sign(one)
        ROOT both = (f32[1], f32[1]) tuple(log, sign)"""
    found = split(text, heroes=["total"])
    assert found.epilogue.name == "fused_computation__epilogue__log_sign"
    assert [each.name for each in found.epilogue.instructions] == ["one", "log", "sign"]
    assert [each.name for each in found.epilogue.heroes] == ["total"]
    assert {each.root.name for each in found.subgraphs} == {"both", "total", "zero", "p0"}


def test_a_subgraph_takes_one_index_for_each_axis_of_its_root():
    found = split("""
        p0 = f32[10,10] parameter(0)
        p1 = f32[100] parameter(1)
        square = f32[10,10] bitcast(p1)
        add = f32[10,10] add(p0, square)
        zero = f32[] constant(0)
        ROOT total = f32[10] reduce(add, zero), dimensions={1}, to_apply=sum""")
    (subgraph,) = found.subgraphs
    p1 = next(each for each in subgraph.instructions if each.name == "p1")
    assert subgraph.root.array.sizes == (10,)
    assert str(subgraph.maps[p1.id]).startswith("(d0)[s0] -> (d0 * 10 + s0)")


def test_a_long_chain_is_cut(monkeypatch):
    monkeypatch.setattr(partitioner, "MAX_SUBGRAPH", 10)
    lines = ["x0 = f32[4] parameter(0)"] + [f"x{n + 1} = f32[4] negate(x{n})" for n in range(24)]
    assert [len(each.instructions) for each in split("\n".join(lines)).subgraphs] == [10, 10, 5]
