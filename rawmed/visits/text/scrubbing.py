"""Taking names, dates and record numbers out of text, however many notes share them."""

import re
from collections import Counter
from collections.abc import Iterable

from rawmed.privacy.formats import contains_date, find_national_numbers, find_phone_numbers
from rawmed.privacy.names import iterate_full_names

NAME, DATE, NUMBER = "[NAME]", "[DATE]", "[ID]"
_WORD = r"(?:[OD]['\u2019](?=[A-Z]))?[^\W\d_]+(?:-[^\W\d_]+)*"
_PROPER = r"(?:[OD]['\u2019])?[A-ZÀ-Þ][^\W\d_]+(?:-[A-ZÀ-Þ][^\W\d_]+)?"
_PARTICLE = "(?:(?:van|von|der|den|de|del|di|la|le|al|bin) )"
_FULL = rf"{_PROPER}(?:,? [A-Z]\.)?(?: {_PARTICLE}*{_PROPER}){{0,2}}"
_SHORT_TITLES = "Mr|Mrs|Ms|Mx|Dr|Drs|Prof"  # after any other, a full stop ends the sentence
_TITLES = f"{_SHORT_TITLES}|Miss|Doctor|Professor|Nurse|PCP"
_KIN = "wife|husband|son|daughter|mother|father|sister|brother|partner|friend"
_LETTERS = r"(?:MD|M\.D\.|DO|RN|NP|PA-C|PhD)\b"
_YEARS_OLD = r"[- ]?(?:(?:years?|yrs?)[- ]old|y/?o\b|y\.o\.)"
_SURNAMES = (
    "Smith|Johnson|Williams|Jones|Garcia|Miller|Davis|Rodriguez|Martinez|Hernandez|Lopez|Anderson|Taylor|Moore|Jackson"
    "|Martin|Lee|Thompson|Harris|Clark|Lewis|Robinson|Nguyen|Patel|Chen|Wang|Kim|Singh|Khan|Müller|Doe"
)
_GIVEN_NAMES = (
    "james|john|robert|michael|william|david|richard|joseph|thomas|charles|daniel|matthew|mark|paul|peter|andrew|george"
    "|brian|kevin|eric|mary|patricia|jennifer|linda|elizabeth|barbara|susan|sarah|karen|lisa|nancy|anna|anne|emma|maria"
    "|laura|emily|julia|jane|alice|bob|carol|helen|sophie|hans|jan|pierre|marie|jose|juan|carlos|ana|ahmed|ali|wei|priya"
)
_LABELS = "name|patient|attending|provider|physician|surgeon|signed"
_BY = "(?:signed|dictated|seen|referred|reviewed|examined) by"
# Each is searched for alone, or the "Dr" of "Attending: Dr. Vane" would pass for the name and hide it.
_NAMED = [
    re.compile(pattern)
    for pattern in (
        rf"\b(?:(?:{_SHORT_TITLES})\. ?|(?:{_TITLES}) )(?:[A-Z]\. ?)*{_PARTICLE}*({_FULL})",
        rf"\bDrs\.? {_FULL},? (?:and|&) ({_FULL})",
        rf"\b(?:(?:DR|MR|MS)\.|MRS\.?) (?:[A-Z]\. ?)*(?=[A-Z]{{2}})({_WORD})|\b(?:(?:dr|mr)\.|mrs\.?) ({_WORD})",
        rf"\b(?i:{_LABELS}|{_BY})[ \t]*(?::|- )[ \t]*({_FULL}(?:, {_PROPER})?)",
        rf"\b(?i:{_BY}) {_PROPER}, ({_PROPER})",
        rf"\b(?:Dear|Sincerely,|[Rr]egards,)\s+({_FULL})",
        rf"({_FULL}) \((?:{_KIN})\)",
        rf"\b(?i:{_BY}|named|{_KIN}),? (?!(?:{_TITLES})\b)({_FULL})",
        rf"\b(?:[Pp]atient|Pt),? ({_PROPER} {_PROPER})(?=,? [a-z(])",
        rf"({_FULL}),? (?:is |was )?(?:an? )?(?:\w+ ){{0,2}}[0-9]{{1,3}}{_YEARS_OLD}",
        rf"({_FULL})(?:, {_LETTERS}| MD\b)",
        rf"\b(?=[A-Z])((?i:{_GIVEN_NAMES})\b(?: {_PROPER})?|(?:{_SURNAMES})\b)",
    )
]
_NOT_NAMES = set(f"{_TITLES.lower()}|the|this|that|patient|pt|he|she|they|his|her|hpi|cc|name|today|history".split("|"))
_NOT_NAMES.add("md")
_MONTH = (
    r"(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?|Sep(?:t(?:ember)?)?"
    r"|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)\b"
)
_DAY, _YEAR = r"[0-3]?\d(?:st|nd|rd|th)?", r"(?:19|2[0-2])\d\d"
_NO_UNIT = r"(?! ?(?i:mg|mcg|ml|cc|g|units?|iu|u|kcal|calories|steps|feet|ft)\b)"
_RECORD = r"(?:mrn|record|account|acct|unit no|id|ssn|chart)(?: ?(?:number|no\.?))?(?: is)?"
_PATTERNS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\[\*\*.*?\*\*\]|_{3,}", NUMBER),  # what an earlier de-identification left
        (r"\b[\w.+-]{1,64}@\S+\.\w+|https?://\S+|(?:\(\d{3}\) ?|\b\d{3}[-. ])\d{2,3}[-. ]\d{4}\b", NUMBER),
        (r"\+\d{1,3}(?:[-. ]\d{2,4}){2,4}\b", NUMBER),
        (rf"\b\d{{1,5}} (?:{_PROPER} ){{1,3}}(?:Street|St|Avenue|Ave|Road|Rd|Lane|Drive|Boulevard)\b", NUMBER),
        (rf"(?i)\b\d\d?{_MONTH[:-2]}(?:{_YEAR}|\d\d)\b|\b{_MONTH}\.? ['\u2019]\d\d\b", DATE),
        (rf"\b(?:{_YEAR}[-/.]\d\d?[-/.]\d\d?(?:T[0-9:]+)?|\d\d?[-/.]\d\d?[-/.]{_YEAR})(?!\d)", DATE),
        (rf"\b(?:\d\d?([-/])\d\d?\1\d\d|\d\d?/{_YEAR})\b", DATE),
        (rf"(?i)\b(?:{_DAY}(?: of)?[- ]{_MONTH}[-,. ]*(?:{_YEAR}|\d\d\b)|{_MONTH}\.? (?:{_DAY},? |of )?{_YEAR})", DATE),
        (rf"\b(?:{_MONTH}\.? {_DAY}\b|{_DAY}(?: of)? {_MONTH})", DATE),
        (rf"(?i)\b(?:(?!may ){_MONTH} {_DAY}\b{_NO_UNIT}|{_DAY} of {_MONTH})", DATE),
        (r"\b(?:0[1-9]/[0-3]\d|[1-3]\d/0[1-9])\b", DATE),  # a score or a dose has no leading zero
        (rf"\b((?i:in|since|last|this|of|until) ){_MONTH}", rf"\1{DATE}"),
        (r"(?i)\b((?:on|since|dated) )\d\d?/\d\d?\b", rf"\1{DATE}"),
        (rf"(?i)\b({_RECORD}[ :#]+)[\w-]*\d[\w-]*", rf"\1{NUMBER}"),
        (rf"\b[A-Za-z]{{0,6}}-?\d{{5,}}[\w-]*\b{_NO_UNIT}|\b\d+(?:-\d+){{2,}}\b", NUMBER),
        (rf"(?<![\d.,])\b(?:19|20)\d\d\b{_NO_UNIT}", DATE),
        (rf"(?i)\b(?:9\d|1[01]\d|ninety[- ]\w+)(?={_YEARS_OLD})", "90"),
        (r"(?i)\b(aged?:? (?:of )?)(?:9\d|1[01]\d)\b", r"\g<1>90"),
    )
]


_FEW_NOTES = 5
_PARTS, _INSIDE = re.compile(r"[^\W\d_]{3,}"), re.compile(r"(?:(?<=[a-z,] )|(?<=[(-]))([A-ZÀ-Þ][a-zß-ÿ][^\W\d_]+)")


def names_in(text: str) -> set[str]:
    """The words that the text itself shows to be names, in lower case."""
    names = (name for own in _NAMED for match in own.finditer(text) for name in match.groups() if name)
    full_names = (word for pair in iterate_full_names(text) if pair[0][0].isupper() for word in pair)
    return name_words(re.sub(rf"\b{_PARTICLE}", "", name) for name in (*names, *full_names))


def name_words(names: Iterable[str]) -> set[str]:
    return {word for name in names for word in map(str.lower, re.findall(_WORD, name)) if len(word) > 1} - _NOT_NAMES


class Scrubber:
    """A name found in one note is taken out of all, unless it is often an ordinary word, as White is."""

    def __init__(self) -> None:
        self._names, self._lower, self._capital = set[str](), Counter[str](), Counter[str]()
        self._inside = set[str]()

    def learn(self, text: str, known: set[str]) -> None:
        self._names |= known | names_in(text)
        self._inside.update(map(str.lower, _INSIDE.findall(text)))
        for word in {*re.findall(_WORD, text), *_PARTS.findall(text)}:
            (self._lower if word.islower() else self._capital)[word.lower()] += 1

    def proper_words(self, text: str) -> set[str]:
        """Those that some note has as a name inside a sentence, and none in lower case: a town, say, or an employer."""
        return {word for word in map(str.lower, _PARTS.findall(text)) if word in self._inside and not self._lower[word]}

    def scrub(self, text: str, known: set[str]) -> str:
        """`known` are the names of this note's own people."""
        for number in (*find_national_numbers(text), *find_phone_numbers(text)):
            if not contains_date(number):
                text = text.replace(number, NUMBER)
        for pattern, replacement in _PATTERNS:
            text = pattern.sub(replacement, text)
        own = known | names_in(text)

        def hidden(match: re.Match[str]) -> str:
            word = match[0].lower()
            ordinary = self._lower[word] > min(self._capital[word], _FEW_NOTES + self._capital[word] / 4)
            is_name = (word in own and not (ordinary and match[0].islower())) or (word in self._names and not ordinary)
            return NAME if is_name else match[0]

        text = re.sub(rf"(?<!\[)\b{_WORD}", hidden, text)
        return re.sub(rf"{re.escape(NAME)}(?:,? (?:[A-Z]\. )?{re.escape(NAME)})+", NAME, text)
