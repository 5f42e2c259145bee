"""Where Triton keeps what it compiles. Its default, the home folder, is often shared between nodes or read-only."""

import atexit
import os
import shutil
import tempfile


def use_private_cache() -> None:
    if "TRITON_CACHE_DIR" not in os.environ:
        os.environ["TRITON_CACHE_DIR"] = folder = tempfile.mkdtemp(prefix="rawmed-triton-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
