"""The largest files that are read."""

MOST_PIXELS = 51_000_000  # a Legal page at 600 dpi has 43 million
MOST_JPEG_PIXELS = 4 * MOST_PIXELS  # a phone's camera has up to 200 million
MOST_PAGES = 500


class Refusal(Exception):
    """Why a sound file is not read. `opened` adds the file's name."""


def too_large(limit: int) -> Refusal:
    return Refusal(f"it has more than {limit:,} pixels. Scan it at a lower resolution")
