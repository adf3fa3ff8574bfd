"""Help for the tests of code that uses Paceline."""

from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory

from ._native import override_settings
from ._types import Setting

__all__ = ["isolated"]

_NO_WAITS: dict[str, Setting] = {"rate": "off", "backoff": 0, "max_hold": 0}


@contextmanager
def isolated(*, skip_waits: bool = True, **settings: Setting) -> Iterator[None]:
    """Give every client, adapter and limiter in this process fresh budgets, and touch no real one.

    It applies to those that exist already, and outranks their arguments.

        @pytest.fixture(autouse=True)
        def _paceline():
            with paceline.testing.isolated():
                yield

    Args:
        skip_waits: Turn off pacing, backoff and holds. Retries still happen, at once.
        settings: More settings to impose, such as `max_retries=0`.
    """
    with TemporaryDirectory(prefix="paceline-", ignore_cleanup_errors=True) as folder:
        fresh: dict[str, Setting] = {"share": "machine", "state_dir": folder}
        before = override_settings(fresh | (_NO_WAITS if skip_waits else {}) | settings)
        try:
            yield
        finally:
            override_settings(before)
