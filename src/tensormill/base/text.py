"""Text from a user's model, made safe to show."""


def printable(text: str, kept: str = "") -> str:
    """Escape codes and line breaks are spelled out, unless `kept`, since names may hold them."""
    return "".join(c if c.isprintable() or c in kept else repr(c)[1:-1] for c in text)
