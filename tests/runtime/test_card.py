"""What can be checked of the GPU path without a GPU."""

import subprocess
import sys
from contextlib import nullcontext
from unittest import mock

import numpy as np
import pytest

import xlab
from xlab.cost.targets import TARGETS
from xlab.hlo.types import F32
from xlab.libraries.cublaslt.call import transpose_of
from xlab.libraries.cublaslt.product import Matrices
from xlab.runtime import stopwatch
from xlab.runtime.card import check_loadable, describe, why_no_gpu


def attributes(multiprocessors, memory_khz, bus_bits, shared=232448, khz=1_755_000, **others):
    return {
        "MultiProcessorCount": multiprocessors,
        "ClockRate": khz,
        "MemoryClockRate": memory_khz,
        "GlobalMemoryBusWidth": bus_bits,
        "MaxThreadsPerMultiProcessor": 2048,
        "MaxSharedMemoryPerBlockOptin": shared,
        "L2CacheSize": 50 << 20,
        **others,
    }


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("raise ImportError('a page of advice') from OSError('no libcuda')", "imported (no libcuda)"),
        ("", "CUDA does not start (module 'cupy' has no attribute 'cuda')"),
    ],
)
def test_a_broken_cupy_is_no_gpu_and_says_why(source, cause, tmp_path, monkeypatch):
    (tmp_path / "cupy.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    with mock.patch.dict(sys.modules):
        sys.modules.pop("cupy", None)
        assert cause in why_no_gpu.__wrapped__()


def test_a_known_card_gets_its_stored_description():
    assert describe("NVIDIA H100 80GB HBM3", 90, 80 << 30, attributes(132, 2619000, 5120)) is TARGETS["h100"]


@pytest.mark.parametrize(
    ("name", "multiprocessors", "memory_khz", "bus_bits", "terabytes"),
    [
        ("NVIDIA H100 PCIe", 114, 1593000, 5120, 2.04),
        ("NVIDIA H100 NVL", 132, 2619000, 6016, 3.94),
        ("NVIDIA H100 80GB HBM3 MIG 3g.40gb", 60, 2619000, 2560, 1.68),
    ],
)
def test_a_namesake_is_described_from_its_attributes(name, multiprocessors, memory_khz, bus_bits, terabytes):
    target = describe(name, 90, 80 << 30, attributes(multiprocessors, memory_khz, bus_bits))
    assert (target.label, target.multiprocessors) == (f"{name} (uncalibrated)", multiprocessors)
    assert target.bytes_per_us == pytest.approx(0.85 * terabytes * 1e6, rel=0.01)


@pytest.mark.parametrize(
    ("name", "capability", "multiprocessors", "mhz", "f32", "f64", "f16"),
    [  # The last three are the data sheet's TFLOP/s.
        ("Tesla P100-PCIE-16GB", 60, 56, 1303, 9.3, 4.7, 9.3),
        ("Tesla V100-SXM2-16GB", 70, 80, 1530, 15.7, 7.8, 125),
        ("NVIDIA GeForce GTX 1660", 75, 22, 1785, 5.0, 0.157, 5.0),
        ("NVIDIA A10", 86, 72, 1695, 31.2, 0.49, 125),
        ("NVIDIA RTX A6000", 86, 84, 1800, 38.7, 0.605, 154.8),
        ("NVIDIA GeForce RTX 3090", 86, 82, 1695, 35.6, 0.556, 71),
        ("NVIDIA GeForce RTX 4090", 89, 128, 2520, 82.6, 1.29, 165.2),
        ("NVIDIA L40S", 89, 142, 2520, 91.6, 1.43, 362),
        ("NVIDIA B200", 100, 148, 1965, 75, 37, 2250),
        ("NVIDIA GeForce RTX 5080", 120, 84, 2617, 56.3, 0.88, 112.6),
        ("NVIDIA GeForce RTX 5090", 120, 170, 2407, 104.8, 1.64, 209.5),
    ],
)
def test_a_card_has_its_own_rates(name, capability, multiprocessors, mhz, f32, f64, f16):
    target = describe(name, capability, 8 << 30, attributes(multiprocessors, 877000, 4096, khz=mhz * 1000))
    plain = 2 * target.operations_per_us / 1e6
    rates = plain, plain / target.double_precision_slowdown, target.matrix_flops_per_us / 0.85e6
    assert rates == pytest.approx((f32, f64, f16), rel=0.02)
    assert not target.has_wgmma and not target.calibrated


def test_the_driver_gives_the_f64_rate_of_a_new_generation():
    told = attributes(80, 877000, 4096, SingleToDoublePrecisionPerfRatio=4)
    assert describe("Some card", 130, 8 << 30, told).double_precision_slowdown == 4


@pytest.mark.parametrize(
    ("version", "architecture", "capability", "driver", "message"),
    [
        ("8.1", "sm_90a", 90, 12010, None),
        ("8.1", "sm_90", 120, 12080, None),
        ("8.7", "sm_120", 120, 13000, None),
        ("8.1", "sm_90a", 100, 13000, "sm_90a, which runs only on sm_90, and the card is sm_100"),
        ("8.1", "sm_90", 86, 13000, "on sm_90 and later, and the card is sm_86"),
        ("8.1", "sm_80", 80, 12000, "needs a driver for CUDA 12.1 or later, and this one is for CUDA 12.0"),
        ("8.7", "sm_120", 120, 12070, "needs a driver for CUDA 12.8"),
    ],
)
def test_ptx_that_the_driver_would_refuse_is_named(version, architecture, capability, driver, message):
    ptx = f"// A comment\n\n.version {version}\n.target {architecture}\n.address_size 64\n"
    with pytest.raises(xlab.DeviceError, match=message) if message else nullcontext():
        check_loadable(ptx, "card", capability, driver)


@pytest.mark.parametrize(("card", "compiled_for"), [(70, 70), (88, 87), (120, 120), (130, 121)])
def test_code_is_never_newer_than_the_card(card, compiled_for):
    target = describe("Some card", card, 8 << 30, attributes(80, 877000, 4096, shared=101376))
    assert (target.compute_capability, target.shared_bytes_per_block) == (compiled_for, 101376)


@pytest.mark.parametrize(
    ("sizes", "strides"),
    [((3, 4), (4, 1)), ((3, 4), (1, 3)), ((3, 4), (9, 1)), ((1, 4), (1, 5)), ((3, 1), (1, 1))],
)
def test_the_column_major_view_is_the_transpose(sizes, strides):
    memory = np.arange(64, dtype=np.uint8)
    rows, columns, leading_dimension, transposed = transpose_of(Matrices(F32, (1, *sizes), (0, *strides)))
    stored = np.ndarray((rows, columns), np.uint8, memory, strides=(1, leading_dimension))
    assert leading_dimension >= rows
    np.testing.assert_array_equal(
        stored.T if transposed else stored, np.ndarray(sizes, np.uint8, memory, strides=strides).T
    )


@pytest.mark.ptxas
def test_the_stopwatchs_kernels_assemble(tmp_path):
    (tmp_path / "in.ptx").write_text(stopwatch._PTX)
    subprocess.run(["ptxas", "-arch=sm_90", "in.ptx"], cwd=tmp_path, check=True)
