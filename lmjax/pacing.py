"""How often long work says how far it is."""

import time

LOG_SECONDS = 10


class LogTimer:
    def __init__(self) -> None:
        self._last = time.monotonic()

    def is_due(self, anyway: bool = False) -> bool:
        """True at most once in LOG_SECONDS, unless there is something to say `anyway`."""
        if is_due := anyway or time.monotonic() - self._last > LOG_SECONDS:
            self._last = time.monotonic()
        return is_due
