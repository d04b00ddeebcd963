"""Text that needs no download: the language reference that ships with Python."""

from pydoc_data.topics import topics


def demo_text() -> str:
    """Topics quote one another at length; a repeated paragraph would leak from training into the held-out text."""
    paragraphs: dict[str, str] = {}
    for topic in topics.values():
        for paragraph in topic.split("\n\n"):
            paragraphs.setdefault(" ".join(paragraph.split()), paragraph.strip("\n"))
    paragraphs.pop("", None)
    return "\n\n".join(paragraphs.values()) + "\n"
