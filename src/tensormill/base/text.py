"""Text from a user's model, made safe to show."""


def printable(text: str) -> str:
    """One line in which escape codes and line breaks are spelled out, since names may hold them."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
