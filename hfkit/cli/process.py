"""Process-wide settings and exit statuses, for the command and recipes. The API sets none."""

import ctypes
import gc
import io
import os
import re
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from hfkit.errors import HfkitError
from hfkit.progress import escape_control_chars, verbose

_OUT_OF_MEMORY = re.compile("out of memory|can't allocate memory")  # torch's GPU and CPU messages
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def configure_process() -> None:
    """Tune garbage collection, threads and malloc for fast imports and tensor allocation."""
    # Importing torch creates a million long-lived objects, which the collector would rescan.
    gc.set_threshold(200_000, 10, 100)
    _restore_thread_count()
    if sys.platform == "linux":
        # Reuse freed blocks: each new page from the kernel costs a page fault.
        with suppress(AttributeError):  # musl has no mallopt
            libc = ctypes.CDLL(None)
            libc.mallopt(_M_MMAP_MAX, 0)
            libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def _restore_thread_count() -> None:
    """Undo the OMP_NUM_THREADS=1 that `accelerate launch` and `torchrun` set by default."""
    is_launched = any(name.startswith(("ACCELERATE_", "TORCHELASTIC_")) for name in os.environ)
    if not is_launched or os.environ.get("OMP_NUM_THREADS") != "1":
        return
    import psutil

    with suppress(psutil.Error):
        launcher = psutil.Process(os.getppid())
        has_thread_option = "threads_per_process" in " ".join(launcher.cmdline()).replace("-", "_")
        if has_thread_option or "OMP_NUM_THREADS" in launcher.environ():
            return
    import joblib

    core_count = joblib.cpu_count(only_physical_cores=True)
    thread_count = max(1, core_count // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    os.environ["OMP_NUM_THREADS"] = str(thread_count)
    if "torch" in sys.modules:  # which reads the variable only on import
        sys.modules["torch"].set_num_threads(thread_count)


@contextmanager
def _raise_on_sigterm() -> Iterator[None]:
    """Raise KeyboardInterrupt on SIGTERM, so that the same cleanup runs, then exit with 143."""
    is_terminated = False

    def handle_sigterm(*_: object) -> None:
        nonlocal is_terminated
        if not is_terminated:  # `timeout` signals both the process and its group
            is_terminated = True
            raise KeyboardInterrupt

    previous_handler = signal.signal(signal.SIGTERM, handle_sigterm)
    try:
        yield
    except (KeyboardInterrupt, SystemExit):  # typer converts the former to the latter
        if is_terminated:
            sys.exit(128 + signal.SIGTERM)
        raise
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def run_program(main: Callable[[], object]) -> None:
    """Run `main` with progress shown, and map expected errors to a message and an exit status."""
    configure_process()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        with _raise_on_sigterm(), verbose():
            main()
    except HfkitError as error:
        print(f"Error: {escape_control_chars(str(error))}", file=sys.stderr)
        sys.exit(error.exit_status)
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not _OUT_OF_MEMORY.search(str(error)):
            raise
        sys.exit(
            "Error: Out of memory. Use a smaller model or --context; in training, try "
            "--batch-size 8 --set gradient_accumulation_steps=4, or a smaller --max-length."
        )
    except KeyboardInterrupt:
        sys.exit(130)
    except OSError as error:
        if not isinstance(error, BrokenPipeError):
            print(f"Error: {escape_control_chars(str(error))}", file=sys.stderr)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or the flush at exit fails again
        sys.exit(1)
    finally:
        gc.freeze()  # skips the final garbage collection at exit
