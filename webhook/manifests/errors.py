"""Why a text was refused, and the limits that hold for YAML and JSON alike."""

# The largest CRD schemas nest about 40 deep. This leaves Python's stack room for code that walks a body.
MAX_DEPTH = 200
TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"


class ParseError(Exception):
    """A fault at a line of a file that the parser does not know by name."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(line, message)
        self.line = line
        self.message = message
