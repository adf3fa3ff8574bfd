"""Eight mixed processes spend one budget while the server, Redis and the processes themselves misbehave.

`test_soak.py` runs it briefly. For 20 minutes, on both stores side by side:

    PYTHONPATH=python/tests python -m soak --seconds 1200

It needs Linux, for the kernel's times of arrival and for /proc.
"""
