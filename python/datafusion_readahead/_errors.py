"""The exceptions, which the native module raises too."""


class Error(Exception):
    """A statement failed. The message names the cause."""

    __module__ = "datafusion_readahead"


class SqlError(Error):
    """A statement, a name in it, a parameter or a setting is wrong."""

    __module__ = "datafusion_readahead"


class StoreError(Error):
    """A store or a disk failed, or refused a request."""

    __module__ = "datafusion_readahead"
