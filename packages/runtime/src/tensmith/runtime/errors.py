"""The errors of loading and running a model."""


class ModelError(Exception):
    """A model cannot be loaded or run. The message is written for the user."""


class FormatError(ModelError):
    """A file is not a `.tsm` model that this version can read."""


class DeviceError(ModelError):
    """A device is missing, is unfit for the model, or has failed."""


class InputError(ModelError, ValueError):
    """The inputs do not fit the model."""
