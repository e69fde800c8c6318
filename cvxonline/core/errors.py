"""The errors that the library raises."""


class Error(Exception):
    """Base of every error raised about the user's input."""


class DeclarationError(Error):
    """The loss, a constraint or a variable is not one that the library can run."""


class DataError(Error):
    """The data does not fit the parameters that it is meant for."""


class EmptySetError(Error):
    """No point satisfies the constraints."""


class NotAttainedError(Error):
    """A minimiser was asked for where the infimum is not attained."""


class UnboundedError(NotAttainedError):
    """A loss has no lower bound on the feasible set."""


class SolverError(Error):
    """No route gave an answer that could be confirmed."""
