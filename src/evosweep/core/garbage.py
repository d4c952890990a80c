"""Python's garbage collector, in the processes that evosweep owns."""

import gc


def collect_rarely() -> None:
    """Importing, tracing and tracking make many objects that last.

    At the default threshold of 700, a fifth of their time goes into looking for garbage.
    """
    gc.set_threshold(50_000)
