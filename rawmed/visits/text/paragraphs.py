"""Cutting a report's three paragraphs from a note."""

import re

from rawmed.spec.visits import PARAGRAPHS, Headings

# Words in capitals on a line of their own, or a few words and a colon at the start of a line.
_HEADING = r"^[ \t#*]*(?:((?i:{wanted}))[ \t*]*(?::|$)|[A-Z][A-Z &/]{{3,50}}:?[ \t*]*$|{titled})"
_TITLED = r"[A-Z][A-Za-z]+(?:[ /](?:[A-Z][A-Za-z]*|of|and|on|or|at)){0,5}:"


class ParagraphCutter:
    def __init__(self, headings: Headings) -> None:
        self._places = {
            " ".join(heading.lower().strip(" :").split()): place
            for place, name in enumerate(PARAGRAPHS)
            for heading in getattr(headings, name)
        }
        wanted = "|".join(r"[ \t]+".join(map(re.escape, heading.split())) for heading in self._places) or "(?!)"
        self._heading = re.compile(_HEADING.format(wanted=wanted, titled=_TITLED), re.MULTILINE)

    def cut(self, note: str) -> list[str]:
        """A paragraph runs to the next heading, and is empty if the note lacks it."""
        note = note.replace("\r\n", "\n")
        # A label within a paragraph, such as "Sig:", has no empty line above it, and no line to itself.
        marks = [m for m in self._heading.finditer(note) if m[1] or _stands_out(note, m)]
        parts: list[list[str]] = [[] for _ in PARAGRAPHS]
        for mark, following in zip(marks, [*marks[1:], None], strict=False):
            if mark[1]:
                text = note[mark.end() : following.start() if following else None]
                parts[self._places[" ".join(mark[1].lower().split())]].append(text)
        return [" ".join(" ".join(own).split()) for own in parts]


def _stands_out(note: str, mark: re.Match[str]) -> bool:
    above, beside = note[max(0, mark.start() - 20) : mark.start()], note[mark.end() : mark.end() + 20]
    return bool(re.search(r"\n\s*\n$", above) or re.match(r"[ \t]*(\n|$)", beside))
