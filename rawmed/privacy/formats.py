"""Detecting identifiers that have a format: dates, contact details, postcodes, and national and record numbers."""

__lazy_modules__ = ["phonenumbers"]

import re
from collections.abc import Callable, Sequence
from functools import cache

import phonenumbers
from stdnum import verhoeff
from stdnum.util import get_cc_module

from rawmed.privacy.lexicon import HAN, LETTER, build_pattern, get_terms, has_term

EMAIL = re.compile(r"(?<![\w.+-])[\w.+-]{1,64}(?:@|\[at\]|\(at\))[\w-]+(?:\.[\w-]+)*\.[^\W\d_]{2,}")
_YEAR = r"(?:19|2[0-2])\d\d"
_DAY, _MONTH = r"(?:0?[1-9]|[12]\d|3[01])", r"(?:0?[1-9]|1[0-2])"
_NUMERIC_DATE = re.compile(
    rf"(?<![\d.])(?:{_YEAR}(?:[-/.]|\. ){_MONTH}(?:[-/.]|\. ){_DAY}|{_DAY}(?:[-/.]|\. ){_DAY}(?:[-/.]|\. ){_YEAR}"
    rf"|(?<!/)(?:{_DAY}/{_MONTH}|{_MONTH}/{_DAY})/\d\d(?! ?m[gl]|/)|[0-3]\d\.[01]\d\.\d\d(?!\.\d)"
    rf")(?!\d)|{_YEAR} ?[年년] ?{_MONTH} ?[月월]"
)
_DIGIT_GROUPS = re.compile(r"(?<![\w.,/+-])(?:\+ ?|\()?\d(?:[ ./()-]{0,3}\d){6,17}(?![\d%]|[.,]\d)", re.ASCII)
_NORTH_AMERICAN_PHONE = re.compile(r"(?:1[ .-])?(?:\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]\d{4}")
_DRUG_CODE = re.compile(r"\d{4,5}-\d{3,4}-\d{1,2}")  # NDC
_POSTCODE_IN_TEXT = re.compile(
    r"(?<![\w.-])(?:[A-PR-UWYZ][A-HK-Y]?\d[A-Z\d]? \d[ABD-HJLNP-UW-Z]{2}(?<!ML|MG|GM|HR|LB|TH|ST|ND|RD|NS|FR)"  # UK
    r"|[ABCEGHJ-NPRSTVXY]\d[A-Z] \d[A-Z]\d|[A-Z]{2} \d{5}-\d{4})(?![\w-])|〒 ?\d{3}"  # Canada, US, Japan
)
# Formats that one cell may have by chance, but not a whole column.
_POSTCODE_FORMATS = re.compile(
    r"[A-Z]{1,2}\d[A-Z\d]? ?\d[A-Z]{2}|[A-Z]\d[A-Z] ?\d[A-Z]\d|[1-9]\d{3} ?(?P<letters>[A-Z]{2})|[A-Z]\d\d [A-Z\d]{4}"
    r"|\d{5}-\d{3,4}|\d{3}-\d{4}|\d\d-\d{3}|\d{4}-\d{3}|\d{3} \d\d|(?:D|A|CH|F|LV|LT)-\d{4,5}"
)
# Formats that are distinctive enough for one cell, with the `stdnum` module that validates each, if there is one.
_NATIONAL_FORMATS = {
    r"\d{3}-\d\d-\d{4}": None,  # US social security number
    r"[A-CEGHJ-PR-TW-Z]{2} ?\d\d ?\d\d ?\d\d ?[A-D]": None,  # UK national insurance number
    r"[1-9][AC-HJKMNP-RT-Y][A-Z\d]\d-?[A-Z][A-Z\d]\d-?[A-Z]{2}\d\d": None,  # US Medicare beneficiary identifier
    r"\d{3}\.\d{3}\.\d{3}-\d\d": None,  # Brazil
    r"\d{3}-\d{3}-\d{3} \d\d": None,  # Russia
    r"756\.\d{4}\.\d{4}\.\d\d": None,  # Switzerland
    r"[A-Z]{6}\d\d[A-Z]\d\d[A-Z]\d{3}[A-Z]": None,  # Italy
    r"[A-Z]{4}\d{6}[HM][A-Z]{5}[A-Z\d]\d": None,  # Mexico
    r"(?:\d\d)?\d{6}[-+]\d{4}": "se.personnummer",
    r"\d{6}-\d{4}": "dk.cpr",
    r"\d{6}/\d{4}": "cz.rc",
    r"\d{6}-\d{7}": "kr.rrn",
    r"\d{6}[-+A]\d{3}[\dA-Y]": "fi.hetu",
    r"\d{6}(?:19|20)\d\d[01]\d[0-3]\d{4}[\dX]": None,  # China
    r"\d{8}-?[A-Z]": "es.dni",
    r"[XYZ]-?\d{7}-?[A-Z]": "es.nie",
    r"\d{7}[A-W][AW]?": "ie.pps",
    r"\d\d?\.?\d{3}\.?\d{3}-[\dK]": "cl.rut",
    r"[12] \d\d \d\d \d[\dAB] \d{3} \d{3} \d\d": "fr.nir",
    r"\d\d\.\d\d\.\d\d-\d{3}\.\d\d": "be.nn",
    r"\d{4} \d{4} \d{4}": "in.aadhaar",
    r"\d{3}[ -]\d{3}[ -]\d{3}(?! ?[A-Za-z])": "ca.sin",
    r"\d{5}-\d{7}-\d": "pk.cnic",
    r"\d{6}-\d\d-\d{4}": "my.nric",
}
_NATIONAL_PATTERNS = {
    re.compile(rf"(?<![\w.-]){form}(?![\w-])", re.ASCII): name for form, name in _NATIONAL_FORMATS.items()
}
_ANY_NATIONAL_FORMAT = re.compile("|".join(_NATIONAL_FORMATS))
# Schemes with a check digit. One number in ten passes by chance, so only a whole column counts.
_CHECKED_SCHEMES = """
at.vnr au.tfn be.nn bg.egn br.cpf ca.sin ca.bc_phn ch.ssn cl.rut cn.ric cz.rc de.idnr ec.ci ee.ik es.dni es.nie fi.hetu
fr.nir gb.nhs gr.amka hr.oib ie.pps il.idnr in.aadhaar is.kennitala jp.in_ kr.rrn nl.bsn no.fodselsnummer
pl.pesel pt.nif ro.cnp ru.inn se.personnummer si.emso th.pin tr.tckimlik ua.rntrc za.idnr
"""
_SAMPLE_SIZE, _MIN_MATCH_FRACTION = 40, 0.85


class _Patterns:
    """Patterns over normalized text, which are built from the lexicon."""

    def __init__(self) -> None:
        month, street = build_pattern("months_of_year"), build_pattern("streets")
        self.named_date = re.compile(
            rf"(?<!\d){_DAY}(?:st|nd|rd|th|er|\.)?(?:[- ]| of | de )?{month}"
            rf"(?:[- ,.]*| de )(?:{_YEAR}|\d\d)(?!\d| ?m[gl])|{month}\.? {_DAY}(?:st|nd|rd|th)?,? {_YEAR}"
        )
        self.labelled_number = re.compile(
            rf"(?:{build_pattern('record_number', 'phone')}"
            r"|\b(?:patient|pat|pt|case|member)[ _.-]?(?:id|no|nr|number))"
            r"(?:[ .:#=-]|no|nr|number|is)*[a-z]{0,3}\d(?:[ -]?\d){3}"
            rf"|\b(?:call|called|ring|phoned|anruf\w*|appel\w*|llamar)\b\D{{0,30}}\d(?:[ .-]?\d){{6}}"
            r"|\b(?:zip|plz|postcode|cep)(?: code)?[ :]*\d{4}"
        )
        self.street_address = re.compile(
            rf"(?<![\w.])\d{{1,5}},? (?:(?:{LETTER}{{3,}} ){{1,3}}(?!ul|st\b){street}"
            rf"|(?:rue|avenue|boulevard) {LETTER})"
            rf"|\b(?:calle|avenida|rua|viale|piazza|ulica|ul\.|улица|ул\.) ?(?:{LETTER}+,? ){{1,4}}\d"
            rf"|{LETTER}{{3}}(?:{'|'.join(get_terms('street_suffixes'))})\.? \d{{1,3}}[a-z]?(?:,|$| \d{{4}})"
            rf"|[{HAN}][路街] ?\d+ ?[号號]|\d丁目"
        )


_compile_patterns = cache(_Patterns)


def contains_date(text: str) -> bool:
    return bool(_NUMERIC_DATE.search(text) or _compile_patterns().named_date.search(text))


def contains_labelled_number(text: str) -> bool:
    """A number after a word such as `MRN` or `tel`."""
    return bool(_compile_patterns().labelled_number.search(text))


def contains_address(text: str) -> bool:
    return bool(_POSTCODE_IN_TEXT.search(text) or _compile_patterns().street_address.search(text.casefold()))


def find_national_numbers(text: str) -> list[str]:
    patterns = _NATIONAL_PATTERNS.items() if _ANY_NATIONAL_FORMAT.search(text) else ()
    return [
        number
        for pattern, scheme in patterns
        for number in pattern.findall(text)
        if scheme is None or _get_validator(scheme)(number)
    ]


@cache
def _get_validator(scheme: str) -> Callable[[str], bool]:
    module = get_cc_module(*scheme.split("."))
    assert module, scheme
    return module.is_valid


def find_phone_numbers(text: str) -> list[str]:
    """Bare digits count only inside a sentence, since a cell of them may be a code."""
    return [match[0] for match in _DIGIT_GROUPS.finditer(text) if _is_phone_number(match[0], text.count(" ") > 1)]


def _is_phone_number(candidate: str, is_in_sentence: bool) -> bool:
    groups = re.findall(r"\d+", candidate)
    digits = "".join(groups)
    if candidate.startswith(("+", "00")) and (candidate[0] == "+" or len(groups) > 2) and len(digits) > 8:
        is_possible = phonenumbers.is_possible_number_string(
            f"+{digits.removeprefix('00')}", phonenumbers.UNKNOWN_REGION
        )
        return is_possible and not _DRUG_CODE.fullmatch(candidate) and (len(groups), "." in candidate) != (2, True)
    if _NORTH_AMERICAN_PHONE.fullmatch(candidate):
        return not all(group.endswith(("0", "5")) for group in groups[-3:])  # not a list of doses
    if not 8 <= len(digits) <= 13 or (len(groups) == 2 and "." in candidate):
        return False
    if _DRUG_CODE.fullmatch(candidate) or (re.search(rf"\b{_YEAR}\b", candidate) and _NUMERIC_DATE.search(candidate)):
        return False
    if all(re.fullmatch(r"\d*00|\d|[012]\d(15|30|45)", group) for group in groups[1:] or groups):
        return False  # a round quantity, a range or a list of clock times
    if digits[0] == "0" and len(digits) > 8 and len(groups[0]) > 1:
        return (len(groups) > 1 or is_in_sentence) and any(_is_national_phone(digits, r) for r in _find_regions(digits))
    # Without a trunk prefix, the grouping must be the one in which some country writes its numbers.
    is_grouped = len(groups) > 2 and not re.search(r"[./]", candidate) and not all(g[-1] in "05" for g in groups)
    return is_grouped and any(_format_national(digits, region) == groups for region in _find_regions(digits))


@cache
def _compile_numbering_plans() -> dict[str, re.Pattern[str]]:
    """For the main region of each calling code, a pattern of its fixed and mobile numbers in national form."""
    plans = {}
    for region, *_ in phonenumbers.COUNTRY_CODE_TO_REGION_CODE.values():
        if metadata := phonenumbers.PhoneMetadata.metadata_for_region(region):
            lines = (line.national_number_pattern for line in (metadata.fixed_line, metadata.mobile) if line)
            plans[region] = re.compile(f"(?:{metadata.national_prefix or ''})?(?:{'|'.join(filter(None, lines))})")
    return plans


def _find_regions(digits: str) -> list[str]:
    """A quick filter: `phonenumbers` takes about 0.1 ms for each region."""
    return [region for region, plan in _compile_numbering_plans().items() if plan.fullmatch(digits)]


def _format_national(digits: str, region: str) -> list[str]:
    """The digit groups in which `region` writes the number, or none if it is not valid there."""
    try:
        number = phonenumbers.parse(digits, region)
    except phonenumbers.NumberParseException:
        return []
    if not phonenumbers.is_valid_number(number):
        return []
    return re.findall(r"\d+", phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.NATIONAL))


def _is_national_phone(digits: str, region: str) -> bool:
    return (
        bool(_compile_numbering_plans()[region].fullmatch(digits))
        and "".join(_format_national(digits, region)) == digits
    )


def _matches_most(texts: Sequence[str], predicate: Callable[[str], object]) -> bool:
    """Tests an evenly spaced sample, and stops at the first mismatch too many."""
    sample = texts[:: max(1, len(texts) // _SAMPLE_SIZE)]
    allowed_mismatches = int((1 - _MIN_MATCH_FRACTION) * len(sample))
    for text in sample:
        if not predicate(text) and (allowed_mismatches := allowed_mismatches - 1) < 0:
            return False
    return bool(sample)


def is_snomed_column(texts: Sequence[str]) -> bool:
    """A SNOMED CT concept id ends in its partition, 00 or 10, and a Verhoeff check digit."""
    return _matches_most(texts, lambda text: re.fullmatch(r"\d{3,15}[01]0\d", text) and verhoeff.is_valid(text))


def is_national_number_column(texts: Sequence[str], column_name: str) -> bool:
    is_named = has_term(column_name, "record_number")
    if is_named and _matches_most(texts, lambda text: re.fullmatch(r"[A-Za-z -]{0,6}(?:[ ./-]?\d){5,}\w?", text)):
        return True
    if len(texts) < 4 or not _matches_most(texts, lambda text: 8 <= len(text) <= 21) or is_snomed_column(texts):
        return False
    is_german_insurance_number = _matches_most(texts, re.compile(r"[A-Z]\d{9}").fullmatch)
    return is_german_insurance_number or any(_matches_most(texts, _get_validator(s)) for s in _CHECKED_SCHEMES.split())


def is_phone_column(texts: Sequence[str], column_name: str) -> bool:
    """Whether `texts` are valid numbers of one country, however they are written."""
    if has_term(column_name, "phone") and _matches_most(texts, re.compile(r"\+?(?:[ ./()-]{0,3}\d){4,}").fullmatch):
        return True
    if has_term(column_name, "code", "quantity") or not _matches_most(texts, _DIGIT_GROUPS.fullmatch):
        return False
    numbers = [re.sub(r"\D", "", text) for text in texts if not re.fullmatch(r"\d+\.\d+|\d+000", text)]
    has_trunk_prefix = _matches_most(numbers, re.compile(r"0[1-9]\d{7,9}").fullmatch)
    if len(numbers) < max(2 if has_trunk_prefix else 8, 0.8 * len(texts)) or is_snomed_column(numbers):
        return False
    return _matches_most(numbers, lambda digits: len(digits) > 8) and any(
        _matches_most(numbers, lambda digits, region=region: _is_national_phone(digits, region))  # type: ignore[misc]
        for region in _compile_numbering_plans()
    )


def is_postcode_column(texts: Sequence[str], column_name: str) -> bool:
    """Postcodes that are only digits look like clinical codes, so they count here only if `column_name` agrees."""

    def has_postcode_format(text: str) -> bool:
        match = _POSTCODE_FORMATS.fullmatch(text)
        if not match or (match["letters"] or "").casefold() in get_terms("dose_units"):
            return False
        return not re.fullmatch(r"\d*[05]-\d*[059]|\d+00 ?\D+", text)  # a range or a dose

    if has_term(column_name, "postcode"):
        is_ambiguous = not re.search(r"(?i)zip|post|plz", column_name)  # CAP and CP are also clinical terms
        pattern = r"\d{4,8}" if is_ambiguous else r"(?i)\d{3,9}|[a-z]{1,2}\d[a-z\d]?(?: ?\d[a-z]{0,2})?|[a-z]\d{8}"
        if _matches_most(texts, lambda text: re.fullmatch(pattern, text) or _POSTCODE_FORMATS.fullmatch(text.upper())):
            return True
    if len(texts) < 2 or has_term(column_name, "quantity") or re.search(r"(?i)range|ref|norm", column_name):
        return False
    return _matches_most(texts, lambda text: _POSTCODE_FORMATS.fullmatch(text)) and (
        sum(map(has_postcode_format, texts)) > 0.6 * len(texts)
    )
