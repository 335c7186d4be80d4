"""Runnel's statuses as exceptions."""

_CODES = """OK CANCELLED UNKNOWN INVALID_ARGUMENT DEADLINE_EXCEEDED NOT_FOUND ALREADY_EXISTS PERMISSION_DENIED RESOURCE_EXHAUSTED
FAILED_PRECONDITION ABORTED OUT_OF_RANGE UNIMPLEMENTED INTERNAL UNAVAILABLE DATA_LOSS UNAUTHENTICATED""".split()


class Error(Exception):
    """Any failure of Runnel's. Each is also the built-in exception that fits its code, where one does."""

    code = "UNKNOWN"

    def __reduce__(self) -> tuple[object, ...]:
        return make_error, (_CODES.index(self.code), str(self))


class InvalidArgumentError(Error, ValueError):
    pass


class DeadlineExceededError(Error, TimeoutError):
    pass


class NotFoundError(Error, FileNotFoundError, LookupError):
    pass


class PermissionDeniedError(Error, PermissionError):
    pass


class ResourceExhaustedError(Error, MemoryError):
    pass


class UnimplementedError(Error, NotImplementedError):
    pass


_KINDS: dict[str, type[Error]] = {
    "INVALID_ARGUMENT": InvalidArgumentError,
    "DEADLINE_EXCEEDED": DeadlineExceededError,
    "NOT_FOUND": NotFoundError,
    "PERMISSION_DENIED": PermissionDeniedError,
    "RESOURCE_EXHAUSTED": ResourceExhaustedError,
    "UNIMPLEMENTED": UnimplementedError,
}


def make_error(code: int, message: str) -> Error:
    error = _KINDS.get(_CODES[code], Error)(message)
    error.code = _CODES[code]
    return error
