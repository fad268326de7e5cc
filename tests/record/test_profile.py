from dataclasses import replace

from xlab.record.profile import KernelTime, Profile


def profile_of(*kernels):
    return Profile(card="Some card", target="h100", kernels=kernels, program_us=30, samples=15)


def kernel(name, measured_us, calls=1):
    spread_us = None if measured_us is None else 0.5
    return KernelTime(
        name=name, emitter="loop", predicted_us=4, measured_us=measured_us, spread_us=spread_us, calls=calls
    )


def test_totals_count_every_launch_and_no_branch_that_was_not_taken():
    profile = profile_of(kernel("a", 5, calls=3), kernel("b", None, calls=0))
    assert (profile.measured_us, profile.predicted_us) == (15, 12)
    assert "not run" in str(profile) and profile.rows()[1]["measured_us"] is None


def test_a_long_profile_shows_its_slowest_kernels():
    profile = profile_of(*(kernel(f"k{n}_", n) for n in range(100)))
    assert "k99_" in str(profile) and "k3_" not in str(profile) and "75 quicker kernels" in str(profile)
    assert len(profile.rows()) == 100


def test_a_long_profile_names_an_overrun_that_is_spread_over_quick_kernels():
    slow = [replace(kernel(f"product{n}", 100), predicted_us=100 + n) for n in range(30)]
    norms = [replace(kernel(f"norm{n}", 10), local_bytes=64) for n in range(12)]
    profile = profile_of(*slow, *norms, replace(kernel("once", 50), predicted_us=30))
    assert [(each.kernels[0].name, each.over_us) for each in profile.overruns] == [
        ("norm0", 72),
        ("once", 20),
    ]
    note = "norm0 and 11 alike: 72.0 µs over, at 2.50 times the prediction, with spilled registers"
    assert note in str(profile) and note in profile._repr_html_()


def test_names_stay_text():
    assert "<script>" not in profile_of(kernel("<script>", 1))._repr_html_()
