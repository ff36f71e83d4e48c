"""Expected failures. Their messages name the cause and the fix, and commands print them bare."""


class InputError(Exception):
    """Wrong usage or unusable input (exit status 2)."""


class DamagedStoreError(InputError):
    """A shard, an index or a record is missing, cut or altered."""


class JobError(Exception):
    """The input was sound but the job could not finish (exit status 1)."""


def is_out_of_memory(error: BaseException) -> bool:
    """Tell whether any device ran out of memory. On a CPU, torch raises a plain `RuntimeError`."""
    words = "can't allocate memory", "out of memory", "bad_alloc", "not enough memory"
    named = isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"
    return named or any(word in str(error) for word in words)
