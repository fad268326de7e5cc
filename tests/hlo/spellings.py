"""Instructions in the many spellings that XLA's parser accepts."""

ADD = "sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }\n"
X = "x = f32[4,4] parameter(0)\n"
#: The body of an entry computation that has `x` and may call `sum`.
BODIES = [
    "y = f32[4,4] all-reduce(x), channel_id=1, replica_groups=[2,4]<=[4,2]T(1,0), to_apply=sum",
    "y = f32[8,4] all-gather(x), replica_groups={{0,1}}, dimensions={0}",
    "y = f32[2,4] reduce-scatter(x), replica_groups={}, dimensions={0}, to_apply=sum",
    "y = f32[4,4] all-reduce(x), replica_groups=mesh['a'=2,'b'=2] {'a'}, to_apply=sum",
    "s = f32[4,4] all-reduce-start(x), to_apply=sum\n y = f32[4,4] all-reduce-done(s)",
    "y = f32[4,4] collective-permute(x), source_target_pairs={{0,1},{1,0}}",
    "s = (f32[4,4]{1,0:S(1)}, f32[4,4], u32[]) copy-start(x)\n y = f32[4,4]{1,0:S(1)} copy-done(s)",
    's = ((f32[4,4]), f32[2], s32[]) custom-call-start(x), custom_call_target="f"\n'
    "y = f32[2] custom-call-done(s)",
    "t = token[] after-all()\n i = ((f32[2]), token[]) infeed(t)\n"
    'o = token[] outfeed(x, t), outfeed_shape=f32[4,4]{1,0}, outfeed_config="a\\"b"',
    "t = token[] after-all()\n s = (f32[4,4], u32[], token[]) send(x, t), channel_id=1\n"
    "d = token[] send-done(s), channel_id=1",
    'y = f32[4,4] negate(x), sharding={devices=[2,1]<=[2] metadata={op_name="a}"}}',
    'y = f32[4,4] negate(x), frontend_attributes={a="b",c={"d":1}}, statistics={visualizing_index=1,s=3}',
    'y = f32[4,4] domain(x), domain={kind="sharding", entry={maximal device=0}, exit={replicated}}',
    'y = f32[1] custom-call(x), custom_call_target="f", literal=s32[2]{0} {1, 2}, backend_config="// /*"',
    'y = f32[1] custom-call(x), custom_call_target="f", literal=f32[] 0.1, api_version=API_VERSION_TYPED_FFI',
    'y = f32[1] custom-call(x), custom_call_target="f", called_computations={sum}, '
    "custom_call_has_side_effect=true, operand_layout_constraints={f32[4,4]{0,1}}",
    'y = (f32[4,4]) custom-call(x), custom_call_target="f", output_to_operand_aliasing={{0}: (0, {})}',
    "y = c64[4,3] fft(x), fft_type=RFFT, fft_length={4}",
    "c = f32[4,4] cholesky(x), lower=true\n y = f32[4,4] triangular-solve(c, x), transpose_a=NO_TRANSPOSE",
    "y = f32[4,4]{0,1:T(8,128)(2,1)S(1)} copy(x)",
    "y = s4[4,4]{1,0:E(4)} convert(x)",
    "y = f32[4,4]{1,0:T(4,128)L(2)} exponential(x), result_accuracy={mode=highest}",
    "n = s32[] constant(2)\n d = f32[<=4,4] set-dimension-size(x, n), dimensions={0}\n"
    "y = f32[<=4,4] negate(d)\n z = s32[] get-dimension-size(y), dimensions={0}",
    "u = f32[?,4] parameter(1)\n y = f32[?,4] add(u, u)",
    "h = bf16[4,4] convert(x)\n y = bf16[4,4] add(x, h)",
    "h = bf16[4,4] convert(x)\n z = bf16[] constant(0)\n"
    "y = bf16[] reduce(h, z), dimensions={0,1}, to_apply=sum",
    "y: = f32[4,4] negate(x,)\n p = pred[2] constant({2, 0})",
    "k = f32[4,1,4] parameter(1)\n y = f32[4,1,4] convolution(k, k), dim_labels=b?f_i?o->b?f",
    "d = f32[<=4,4] parameter(1)\n t = (f32[4,4]) tuple(d)",
    "z = f32[] constant(0)\n y = f32[2] rng(z, z), distribution=RNG_UNIFORM",
    "c = c64[2] constant({(1, 2), (-inf, nan)})\n y = f32[2] abs(c)",
    "c = (f32[2], (pred[], s8[0])) constant(({1, 2e3}, (true, {})))",
    "c = f32[2,0] constant({ {}, {} })\n d = f32[2,2] constant({ /*i0=0*/ {1, -.5}, {1e-3, -0} })",
    "c = u64[] constant(18446744073709551615)\n d = s64[] constant(-9223372036854775808)",
    "c = f8e8m0fnu[2] constant({1, 4})\n d = f4e2m1fn[] constant(0.5)\n e = s2[2] constant({-2, 1})",
    "c = f32[1000] constant({...})",
    "a = add(x, x)\n b = dot(a, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}\n c = tuple(a, b)",
    "z = f32[] constant(0)\n y = reduce(x, z), dimensions={0}, to_apply=sum\n c = call(z, z), to_apply=sum",
    "y = f32[4,4] add(f32[4,4] negate(x), f32[4,4] broadcast(f32[] constant(1)))",
    "y = f32[4,4] map(x), dimensions={0,1}, to_apply={ p = f32[] parameter(0)  ROOT n = f32[] negate(p) }",
    "a = f32[4,4] abs(x)\n y = f32[4,4] negate(x), control-predecessors={a}",
    "z = f32[] constant(0)\n y = f32[4,4] clamp(z, x, z)",
    "i = s32[2] constant({1, 2})\n y = f32[2,2] dynamic-slice(x, i), dynamic_slice_sizes={2,2}",
    "z = f32[] constant(0)\n y = f32[3,9] pad(x, z), padding=-1_0x1_1_1",
    "z = f32[] constant(0)\n y = f32[] reduce-window(z, z), to_apply=sum\n s = f32[] slice(y), slice={}",
    "y = f32[4,4] convolution(x, x), dim_labels=bf_io->bf, operand_precision={high,default}",
    "y = f32[4,4] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}, algorithm=dot_tf32_tf32_f32",
    "z = f32[] constant(0)\n y = f32[2] rng(z, z), distribution=rng_normal",
    "s = u64[2] rng-get-and-update-state(), delta=4\n y = u32[4] rng-bit-generator(s), algorithm=rng_default",
    "y = f32[16] reshape(x), inferred_dimension=0",
    "y = (f32[4,2], s32[4,2]) topk(x), k=2",
    "y = pred[4,4] compare(x, x), direction=GE, type=FLOAT",
    "r = u32[] replica-id()\n y = f32[4,4] opt-barrier(x)",
    'y = f32[4,4] negate(x), origin={{"v" {0}}}, metadata={op_name="\\303\\251\\n\\"" source_file="a.py"}',
    "f32.1 = f32[4,4] negate(x)\n %ROOT.1 = f32[4,4] negate(f32.1)\n %b = f32[4,4] abs(%ROOT.1)",
]
