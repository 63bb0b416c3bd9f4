"""Converting the exceptions of `from_pretrained` to InputError."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from safetensors import SafetensorError

from hfkit.engine.loading.hf_logging import suppress_hf_logging
from hfkit.engine.loading.hub_kernels import block_hub_kernels
from hfkit.engine.loading.model_files import build_remote_code_error
from hfkit.errors import HfkitError, InputError, format_first_line


@contextmanager
def convert_load_errors(name: str, trust_remote_code: bool) -> Iterator[None]:
    """Convert errors in loading the model `name` to InputError, and suppress logging.

    Hub kernels are blocked unless `trust_remote_code` is set.
    """
    try:
        with suppress_hf_logging(), nullcontext() if trust_remote_code else block_hub_kernels():
            yield
    except HfkitError:
        raise
    except SafetensorError as error:
        raise HfkitError(
            f"A weight file of {name} is corrupt or truncated. Download or save it again."
        ) from error
    except (OSError, ValueError, ImportError, RuntimeError) as error:
        if "trust_remote_code" in str(error):
            raise build_remote_code_error(name) from error
        raise InputError(f"Cannot load {name}: {format_first_line(error)}.") from error
