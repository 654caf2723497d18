"""The parts of TCGA barcodes, such as ``TCGA-2J-AAB1-01A-11D-A40Y-05``, also as R respells them."""

import re

_BARCODE = re.compile(r"(?P<sample>(?P<patient>TCGA-\w{2}-\w{4})(-\d{2})?)(\w?-\w+-(?P<plate>\w{4})-\d{2}$)?")


def barcode_part(name: object, part: str) -> str | None:
    """The ``patient``, ``sample`` or ``plate`` in upper case; None if the name is no barcode, or stops before it."""
    found = _BARCODE.match(re.sub(r"[._]", "-", str(name)).upper())
    return found[part] if found and (part != "sample" or found["sample"] != found["patient"]) else None
