"""The one error of saving and loading."""


class StorageError(ValueError, TypeError):
    """An object cannot be saved, or a file is no calibrator that this release can load."""
