"""The simulated unit's lab tests and drugs."""

from typing import NamedTuple


class Lab(NamedTuple):
    label: str
    unit: str
    normal: tuple[float, float]
    decimals: int
    severity: float  # change of the log value for each unit of severity
    spread: float  # of the log value, between stays
    detection_limit: float = 0  # lower values are reported as text, such as <0.01


class Panel(NamedTuple):
    orders: float  # in twelve hours, at average severity
    labs: tuple[Lab, ...]


class Medication(NamedTuple):
    name: str
    doses: tuple[str, ...]
    unit: str | None
    route: str
    chance: float
    severity: float  # change of the log odds for each unit of severity


class Infusion(NamedTuple):
    name: str
    unit: str
    typical_rate: float
    chance: float
    severity: float


class Response(NamedTuple):
    """A drug that tends to follow a lab value outside its normal range."""

    lab: str
    when_high: bool
    medication: Medication


PANELS = (
    Panel(
        1.2,
        (
            Lab("Sodium", "mEq/L", (135, 145), 0, -0.006, 0.025),
            Lab("Potassium", "mEq/L", (3.6, 4.8), 1, 0.01, 0.13),
            Lab("Bicarbonate", "mEq/L", (22, 29), 0, -0.11, 0.11),
            Lab("Creatinine", "mg/dL", (0.6, 1.3), 1, 0.35, 0.35),
            Lab("Glucose", "mg/dL", (80, 160), 0, 0.12, 0.25),
        ),
    ),
    Panel(
        0.9,
        (
            Lab("Hemoglobin", "g/dL", (10, 14), 1, -0.1, 0.15),
            Lab("Platelet Count", "K/uL", (140, 300), 0, -0.25, 0.35),
            Lab("White Blood Cells", "K/uL", (5, 13), 1, 0.25, 0.3),
        ),
    ),
    Panel(
        0.6,
        (
            Lab("pH", "", (7.35, 7.45), 2, -0.006, 0.005),
            Lab("pCO2", "mm Hg", (35, 45), 0, 0.05, 0.15),
            Lab("Lactate", "mmol/L", (0.6, 2.2), 1, 0.45, 0.3),
        ),
    ),
    Panel(0.3, (Lab("Troponin T", "ng/mL", (0.005, 0.04), 2, 0.7, 1.0, detection_limit=0.01),)),
    Panel(0.004, (Lab("Ammonia", "umol/L", (10, 60), 0, 0.3, 0.4),)),
)
MEDICATIONS = (
    Medication("Heparin", ("5000", "7500"), "UNIT", "SC", 0.45, -0.2),
    Medication("Acetaminophen", ("650", "325-650", "1000"), "mg", "PO", 0.5, -0.4),
    Medication("Pantoprazole", ("40",), "mg", "IV", 0.3, 0.5),
    Medication("Vancomycin", ("1000", "1250", "1500"), "mg", "IV", 0.2, 1.1),
    Medication("Magnesium Sulfate", ("2", "4"), "g", "IV", 0.25, 0.3),
    Medication("Senna", ("1-2", "1"), "TAB", "PO", 0.2, -0.6),
    Medication("Saline flush", ("3", "PRN"), None, "IV", 0.35, 0),
    Medication("Dantrolene", ("100",), "mg", "IV", 0.002, 0),
)
RESPONSES = (
    Response("Potassium", False, Medication("Potassium Chloride", ("20", "40"), "mEq", "IV", 0.8, 0)),
    Response("Glucose", True, Medication("Insulin", ("2", "4", "sliding scale"), "UNIT", "SC", 0.7, 0)),
)
INFUSIONS = (
    Infusion("Norepinephrine", "mcg/kg/min", 0.1, 0.12, 1.8),
    Infusion("Propofol", "mcg/kg/min", 30, 0.18, 1.0),
    Infusion("NaCl 0.9%", "mL/hour", 90, 0.35, 0.2),
)
LABS = tuple(lab for panel in PANELS for lab in panel.labs)
FIRST_ITEM_ID = 50801
