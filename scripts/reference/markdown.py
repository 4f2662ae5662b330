from collections.abc import Iterable, Sequence


def table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        texts = (" ".join(cell.split()).replace("|", r"\|") for cell in cells)
        return f"| {' | '.join(texts)} |"

    return "\n".join([line(heads), "|---" * len(heads) + "|", *map(line, rows)])


def code(*texts: object) -> str:
    return ", ".join(f"`{text}`" for text in texts if text != "")


def paragraphs(texts: Iterable[str]) -> str:
    return "\n\n".join(filter(None, texts))
