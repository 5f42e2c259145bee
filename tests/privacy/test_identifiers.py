"""Identifier detection on cells and columns. The examples are model-written."""

# ruff: noqa: RUF001 (non-Latin examples)

import numpy as np
import phonenumbers
import pytest
from faker import Faker
from hypothesis import given, settings
from hypothesis import strategies as st

from rawmed.privacy.ages import get_age_limit
from rawmed.privacy.identifiers import IdentifierKind, classify_text, find_identifier_cells

IDENTIFIER_TEXTS = {
    IdentifierKind.NAME: """
        Critical value phoned to Dr Vantongeren|added for Mrs Philippa Thistlewood|seen by dr. quaxley
        DR. VANTRELL AWARE
        Rücksprache mit Frau Kranzfelder|validé par Mme Lefeuvre-Quiniou|avisada Dra. Etxeberria|Dott.ssa Quattrocchi
        verified by Obuya|Ysolde Vantrell, RN|result given to Sarah Okonjo at handover|per J. Whitaker|Nakagawa, Emiko
        Maria Gonzalez|JENNIFER KOWALSKI|John Smith|врач Иванова Мария|已通知王医生|佐藤先生に報告|김민수 선생님 확인
        Prof. Dr. med. Achterberg|read back to Nurse Okafor|Pieter van der Meulen|الدكتور خالد""",
    IdentifierKind.PHONE: """
        ring 0161 496 0753|+44 20 7946 0958|(617) 555-0142|030/12345678|06 12 34 56 78|+8613812345678|138 1234 5678
        result phoned on 01614960753 today|０３-１２３４-５６７８|912 34 56 78""",
    IdentifierKind.EMAIL: "i.w@example.org|sent to jürgen@klinik.example.de today",
    IdentifierKind.NUMBER: """
        MRN 4471902|MRN4471902|ssn on file 078-05-1120|RSSMRA85T10A562S|12345678Z|AB 12 34 56 C|bleep 4471|Tel. 4471902
        Fallnummer: 2019447|529.982.247-25|11010519491231002X|住院号4471902""",
    IdentifierKind.ADDRESS: "lives in SW1A 1AA|K1A 0B1|12 Maple Street|Hauptstraße 12, 79098 Freiburg|14 rue Quiniou",
    IdentifierKind.DATE: "seen 2019-03-04|4/3/2019|04.03.19|4. März 2019|4 de marzo de 2019|2019年3月4日|Mar 4th, 2019",
    IdentifierKind.AGE: "94-year-old man|aged 95|97 Jahre|patiente de 101 ans|95岁|93 y/o|095Y|96-jährige Patientin",
}
CLINICAL_TEXTS = """
    Hodgkin lymphoma|Foley|Jackson Pratt|Stevens-Johnson syndrome|Epstein Barr Virus|Candida Albicans|MS Contin 15 mg
    Divalproex DR Tablet|MR Brain|MR ANGIOGRAPHY|E. coli|S. Aureus|C. Diff|Bence Jones Protein|Swan Ganz
    Vena Cava Filter
    Nurse Practitioner|Glasgow Coma Scale|Braden Score|Max Temp|Morbus Crohn|Von Willebrand Factor|Lactated Ringers
    0002-1433-80|00904-2244-61|00904224461|2160-0|I21.0|250.01|185349003|150000-450000|3.5-5.1|1000 ML|25,000 UNITS
    5-325 mg|280-160-250 MG|0800 1200 1600|0830-1230-1630|1-0-1|120/80|1/2 tab|7/10|1:100000|100-200-1000|0.9% 1000 ml
    > 89|90+|>= 90|[90-100)|90 years or older|18-99 years|100 pack years|stage 3|95 %|age 96 hours
    reviewed by Cardiology
    Reported to MD|Discharged to Home|白细胞计数|主治医生|高血压|Vitamin B12 1000 MCG|LAB//50912//mg/dL
    heparin 25000 units
    May take 2000 mg|Mallory Weiss tear|Hepatitis B. Surface antigen|seen by Physiotherapy|Left Upper Lobe"""
IDENTIFIER_COLUMNS = """
    Okonkwo, Chidi|Szczepanski, Wojtek|Nakagawa, Emiko
    Wendelin Achterberg|Ottilie Kranzfelder
    Zelmira Quattrocchi|Ignatius Wolstenholme|Philippa Thistlewood
    VANTONGEREN, LIESBETH|OBUYA, AKINYI|THISTLEWOOD, TARQUIN
    w.achterberg|o.kranzfelder|m.schneider|p.hoffmann
    Schneider|Hoffmann|Kranzfelder|Wagner|Zimmermann
    Шестопалов А.В.|Кривошеина Е.П.|Бондаренко И.И.
    Παπαδόπουλος Γιώργος|Καραγιάννη Ελένη
    欧阳明|张伟|李秀英|赵子涵
    長谷川 陽子|小野寺 誠|五十嵐 健太
    김서연|박지훈|최유진
    محمد الشمري|فاطمة العتيبي
    राजेश शर्मा|सुनीता वर्मा
    Nguyễn Văn Hùng|Trần Thị Mai|Phạm Quốc Bảo
    Ayşe Karabulut|Mehmet Özdoğan
    Siobhán Ní Dhomhnaill|Pádraig Ó Súilleabháin
    M139PL|SW1A1AA|LS14DY
    1012 AB|3511 KC|9712 TW
    150-0002|530-0017|060-0808
    01614960753|02079460958|01134960321
    9434765919|4010232137|9434765870|4505577104|9876543210
    A123456789|T987654321|X110411675|Q204815937"""
CLINICAL_COLUMNS = """
    White|Black|Asian|Other
    Foley|Hickman|Broviac|Penrose|Jackson Pratt
    Hodgkin lymphoma|Crohn disease|Graves disease|Bell palsy
    Parkinson|Alzheimer|Crohn|Addison|Cushing
    Metoprolol Tartrate|Piperacillin Tazobactam|Insulin Glargine
    Lasix|Tylenol|Coumadin|Allegra|Senna|Lipitor
    Candida Albicans|Klebsiella Pneumoniae|Escherichia Coli|Proteus Mirabilis
    Innere Medizin|Chirurgie|Neurologie|Notaufnahme
    Natrium|Kalium|Kreatinin|Harnstoff|Glukose
    Alta|Media|Baja
    Casado|Soltero|Viudo|Divorciado
    Pneumonia, Bacterial|Sepsis, Renal|Angina, Unstable
    irish|italian|german|french|polish|english
    Гемоглобин|Глюкоза|Креатинин|Билирубин
    白细胞|高血压|黄疸|肌酐|白蛋白
    内科|外科|急诊
    头孢曲松|万古霉素|阿司匹林|华法林
    고혈압|당뇨병|폐렴
    10-100|70-110|35-145
    1000 ML|5000 IU|1200 MG
    185349003|103697008|32485007|410620009|162673000|702927004
    00904224461|51079025520|63323026201|00409490234|00338004904
    99213|99214|36415|80048
    Home|Skilled Nursing Facility|Rehab|Death
    ENGL|SPAN|MAND|POLI|RUSS
    Mild|Moderate|Severe
    Sinus Rhythm|Atrial Fibrillation|Sinus Brady"""


def split_examples(text):
    return [example for line in text.strip().splitlines() for example in line.strip().split("|")]


@pytest.mark.parametrize("kind", IDENTIFIER_TEXTS)
def test_classify_text_detects_kind(kind):
    kinds = {text: classify_text(text) for text in split_examples(IDENTIFIER_TEXTS[kind])}
    assert {text: actual for text, actual in kinds.items() if actual != kind} == {}


def test_classify_text_keeps_clinical_text():
    assert [text for text in split_examples(CLINICAL_TEXTS) if classify_text(text)] == []


@pytest.mark.parametrize("line", IDENTIFIER_COLUMNS.strip().splitlines())
def test_identifier_column_is_detected_without_header(line):
    assert all(find_identifier_cells(split_examples(line), "c7"))


@pytest.mark.parametrize("line", CLINICAL_COLUMNS.strip().splitlines())
def test_clinical_column_is_kept(line):
    assert not any(find_identifier_cells(split_examples(line), "c7"))


def test_one_name_does_not_flag_other_cells():
    texts = ["haemolysed", "repeat", "Clotted Sample", "phoned to Dr Vantongeren"]
    assert find_identifier_cells(texts, "comment") == [False, False, False, True]


def test_age_column_keeps_top_coded_text():
    texts = ["> 89", "90+", "[90-100)", "80-89", "unknown", "97", "90-94", "95-99", "1150 months", "400 days"]
    assert find_identifier_cells(texts, "Edad") == [False] * 5 + [True] * 4 + [False]


@pytest.mark.parametrize("region", ["US", "GB", "DE", "FR", "IT", "BR", "IN", "JP", "CN", "RU", "NG", "AU", "TR", "NL"])
def test_phone_number_is_detected_in_text(region):
    number = phonenumbers.example_number_for_type(region, phonenumbers.PhoneNumberType.MOBILE)
    for number_format in (phonenumbers.PhoneNumberFormat.NATIONAL, phonenumbers.PhoneNumberFormat.INTERNATIONAL):
        assert classify_text(f"see note, {phonenumbers.format_number(number, number_format)}, thanks")


@pytest.mark.parametrize("locale", ["en_US", "pl_PL", "nl_NL", "sv_SE", "fi_FI", "it_IT", "pt_BR", "zh_CN", "no_NO"])
def test_national_number_column_is_detected_without_header(locale):
    faker = Faker(locale)
    faker.seed_instance(0)
    assert all(find_identifier_cells([faker.ssn() for _ in range(30)], "c7"))


@settings(derandomize=True)
@given(st.lists(st.text(max_size=30), max_size=8, unique=True), st.text(max_size=10))
def test_result_is_independent_of_order(texts, column_name):
    assert find_identifier_cells(texts[::-1], column_name)[::-1] == find_identifier_cells(texts, column_name)


@settings(derandomize=True)
@given(st.integers(1, 99_999), st.integers(1, 99_999), st.sampled_from(["mg", "ML", "units/hr", "mmol/L", "IU"]))
def test_dose_range_is_kept(low, high, unit):
    assert classify_text(f"{low / 10:g}-{high / 10:g} {unit}") is None


ADULT_YEARS = np.random.default_rng(0).uniform(18, 99, 500).round()


@pytest.mark.parametrize(
    ("label", "numbers", "expected"),
    [
        *(
            (label, ADULT_YEARS, 90)
            for label in ("Alter", "âge", "anchor_age", "admissionage", "年龄", "Возраст", "v3")
        ),
        ("age", np.where(ADULT_YEARS > 89, 300, ADULT_YEARS), 90),
        ("age_on_day_of_admission", ADULT_YEARS, 90),
        ("age", ADULT_YEARS * 12, 1080),
        ("Edad", ADULT_YEARS * 365, 32872),
        ("age", np.arange(365.0), 1080),
        ("age_days", np.arange(100.0), 32872),
        ("AgeInDays", np.arange(100.0), 32872),
        ("agedays", np.arange(100.0), 32872),
        ("日龄", np.arange(100.0), 32872),
        ("Alter (Wochen)", ADULT_YEARS, 4696),
        ("age_hours", ADULT_YEARS, 788_940),
        *((label, ADULT_YEARS, None) for label in ("dosage", "stage", "gestational_age", "weight", "Age-adjusted CCI")),
        ("v3", ADULT_YEARS + 40, None),
        ("v3", (ADULT_YEARS / 5).round() * 5, None),
    ],
)
def test_get_age_limit_infers_unit(label, numbers, expected):
    assert get_age_limit(label, numbers, False) == expected
