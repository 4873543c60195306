"""Running out of memory, told by the setting that would have helped."""

from collections.abc import Iterator
from contextlib import contextmanager

from promptrig.errors import UserError

ADVICE = {
    "loading the model": "Choose a smaller backbone, or a device with more memory.",
    "training": "Lower micro_batch_size or max_source_length, or turn gradient_checkpointing on.",
    "generating": "Lower num_beams, max_new_tokens or max_source_length.",
}
# torch's allocators, C++'s, and CUDA's libraries. Only the GPU's allocator has a class of its own.
SIGNS = ("out of memory", "can't allocate memory", "bad_alloc", "alloc_failed", "not enough memory")


@contextmanager
def memory_for(activity: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError) or _is_out_of_memory(error):
            raise UserError(f"Memory ran out while {activity}. {ADVICE[activity]}") from error
        raise


def _is_out_of_memory(error: RuntimeError) -> bool:
    text = str(error).lower()
    return type(error).__name__ == "OutOfMemoryError" or any(sign in text for sign in SIGNS)
