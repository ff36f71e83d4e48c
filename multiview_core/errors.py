"""Expected failures. Their messages name the cause and the fix, and commands print them bare."""


class InputError(Exception):
    """Wrong usage or unusable input (exit status 2)."""


class DamagedStoreError(InputError):
    """A shard, an index or a record is missing, cut or altered."""


class JobError(Exception):
    """The input was sound but the job could not finish (exit status 1)."""
