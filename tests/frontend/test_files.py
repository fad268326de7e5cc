import gzip
import io
import lzma
import tarfile
import textwrap
from pathlib import Path

import jax
import numpy as np
import pytest

import xlab
from tests.corpus import case
from tests.frontend.dumps.samples import archive
from tests.hlo.xla import xla_parse

SOFTMAX = case("softmax")
HLO, MLIR = (SOFTMAX.path(suffix).read_text() for suffix in ("hlo", "mlir"))


def as_field(message):
    size, length = len(message), b""
    while size > 127:
        length, size = length + bytes([size & 127 | 128]), size >> 7
    return b"\n" + length + bytes([size]) + message


def proto():
    return xla_parse(HLO).as_serialized_hlo_module_proto()


def bytecode():
    stream = io.BytesIO()
    jax.jit(jax.nn.softmax).lower(*SOFTMAX.inputs()).compiler_ir().operation.write_bytecode(stream)
    return stream.getvalue()


def as_saved_on_windows(text):
    text = "// Notes: résumé\n\n" + textwrap.indent(text, "\t")
    return text.replace("\n", "\r\n").encode("utf-8-sig")


FORMS = {
    "hlo": HLO.encode,
    "windows hlo": lambda: as_saved_on_windows(HLO),
    "latin-1 comment": lambda: ("// é\n" + HLO).encode("latin-1"),
    "module proto": proto,
    "hlo proto": lambda: as_field(proto()),
    "snapshot": lambda: as_field(as_field(proto())),
    "stablehlo": MLIR.encode,
    "windows stablehlo": lambda: as_saved_on_windows(MLIR),
    "bytecode": bytecode,
    "portable artifact": lambda: (
        jax.export.export(jax.jit(jax.nn.softmax))(*SOFTMAX.inputs()).mlir_module_serialized
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_loads_under_any_name(form, tmp_path):
    (path := tmp_path / "program.dat").write_bytes(FORMS[form]())
    SOFTMAX.check(xlab.evaluate(xlab.load(path), *SOFTMAX.inputs()))


def test_large_constants_survive_stablehlo(tmp_path):
    table = np.arange(500, dtype="f4") / 7
    (path := tmp_path / "f.mlir").write_text(
        jax.export.export(jax.jit(lambda x: x * table))(1.0).mlir_module()
    )
    assert xlab.evaluate(xlab.load(path), 1.0).tolist() == table.tolist()


@pytest.mark.parametrize("text", [HLO, MLIR], ids=["hlo", "stablehlo"])
def test_several_modules(text, tmp_path):
    (path := tmp_path / "two").write_text(f"{text}\n// -----\n{text}")
    with pytest.raises(xlab.InvalidInputError, match=r"2 modules.*index=0"):
        xlab.load(path)
    SOFTMAX.check(xlab.evaluate(xlab.load(path, index=1), *SOFTMAX.inputs()))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "the file is empty"),
        (b" \r\n", "the file is empty"),
        (HLO.encode("utf-16"), "If it is UTF-16"),
        (lzma.compress(HLO.encode()), "if it is compressed"),
        (gzip.compress(HLO.encode())[:-20], "cannot unpack"),
        (b"\n\x05hello\x12\x00\xff", "not UTF-8 text, an HLO proto or StableHLO bytecode"),
        (b"ML\xefR\x00\x01", "XLA cannot read this StableHLO"),
        (MLIR[:-400].replace("stablehlo.", "stable.").encode(), r"StableHLO: line \d+, column \d+: "),
        (b'name: "m"\nentry_computation_name: "main"\n', "proto in text form"),
        (b"plain words\n", "line 1, column 7: expected '{'"),
        (b"import jax\n", "this is Python, not HLO"),
    ],
    ids=range(11),
)
def test_bad_files_name_the_cause(content, message, tmp_path):
    (path := tmp_path / "bad.hlo").write_bytes(content)
    with pytest.raises(xlab.InvalidInputError, match=message) as caught:
        xlab.load(path)
    assert str(caught.value).startswith(str(path))


def test_bad_paths_name_the_cause(tmp_path):
    for path, message in [(tmp_path, "directory"), (tmp_path / "gone", "No such file"), (HLO, "xlab.parse")]:
        with pytest.raises(xlab.InvalidInputError, match=message):
            xlab.load(path)


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(2**31)
    with pytest.raises(xlab.UnsupportedError, match="bytes in the file"):
        xlab.load(tmp_path / "huge")


@pytest.mark.parametrize(("source", "result"), [("ui16", "16xi1"), ("4x8xi1", "4xui8")])
def test_a_bitcast_whose_shape_xla_would_change_is_refused(tmp_path, source, result):
    (
        path := tmp_path / "bits.mlir"
    ).write_text(f"""func.func @main(%x: tensor<{source}>) -> tensor<{result}> {{
      %y = stablehlo.bitcast_convert %x : (tensor<{source}>) -> tensor<{result}>
      return %y : tensor<{result}>
    }}""")
    with pytest.raises(xlab.UnsupportedError, match="bits of an i1"):
        xlab.load(path)


def test_a_dump_is_sent_to_load_history(tmp_path):
    for dump in (tmp_path, archive("lstm")):
        with pytest.raises(xlab.InvalidInputError, match=r"xlab\.load_history"):
            xlab.explore(dump)


def test_each_stage_of_tensorflow_is_read(tmp_path):
    with tarfile.open(Path(__file__).with_name("tensorflow.tar.xz")) as samples:
        samples.extractall(tmp_path, filter="data")
    arguments = np.ones((2, 4), "f"), np.ones((4, 3), "f")
    paths = list(tmp_path.glob("*hlo*"))
    assert len(paths) == 8
    for path in paths:
        compiled = xlab.explore(path)
        assert compiled.predicted_us > 0
        if path.name == "optimized_hlo_proto_serialized":
            with pytest.raises(xlab.Error, match="constant were left out"):
                compiled.run(*arguments)
        else:
            assert np.ravel(xlab.evaluate(xlab.load(path), *arguments)).tolist() == [3, 2, 0] * 2
