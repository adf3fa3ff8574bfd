"""A short soak on each store. The `soak` package says how to run a long one."""

import sys

import pytest

from soak.run import soak

pytestmark = [pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc"), pytest.mark.timeout(900)]


@pytest.mark.parametrize("share", ["machine", "redis"])
def test_eight_workers_in_trouble_keep_every_limit_hold_and_row(tmp_path, share):
    verdict = soak(tmp_path / "soak", share, seconds=18, seed=1)
    assert not verdict.faults, str(verdict)


def test_workers_that_do_not_share_are_caught(tmp_path):
    verdict = soak(tmp_path / "soak", "client", seconds=8, seed=1, rate=4, troubles=["hold"])
    assert {fault.partition(":")[0] for fault in verdict.faults} == {"window", "hold"}, str(verdict)
