"""Python imports this at the start of every process that a test launches. It makes a rank pause before it exits.

A gloo thread of torch 2.13 needs the GIL to release the tensors of a finished collective, and aborts the process if
Python is shutting down by then. See "An abort at exit" in docs/distributed.md.
"""

import atexit
import os
import time


@atexit.register
def let_gloo_finish():
    if "LOCAL_RANK" in os.environ:
        time.sleep(0.5)
