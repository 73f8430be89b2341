"""Users' text stays text on a terminal."""


def visible(text: str) -> str:
    """`text` on one line, with no character that a terminal would act on."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
