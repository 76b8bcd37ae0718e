"""What openpyxl does not know of the format of a workbook."""

import re
import shutil
from pathlib import Path
from zipfile import ZipFile

from calib_bnn.cli._tables.refusals import check_unpacked_size

_STRICT = re.compile(rb"http://purl\.oclc\.org/ooxml/(\w+)/")
_SHEET_HEAD_BYTES = 1 << 16


def copy_for_openpyxl(name: str, path: Path, target: Path) -> None:
    """Strict Open XML differs in the names of its namespaces, which stand at the top of a part."""
    with ZipFile(path) as archive, ZipFile(target, "w") as copy:
        check_unpacked_size(name, archive)
        for part in archive.namelist():
            with archive.open(part) as old, copy.open(part, "w", force_zip64=True) as new:
                head = old.read(_SHEET_HEAD_BYTES if "worksheets/" in part else -1)
                head = _STRICT.sub(rb"http://schemas.openxmlformats.org/\1/2006/", head)
                # openpyxl drops this escape of an underscore, unless it is in lower case.
                new.write(head.replace(b"_x005F_", b"_x005f_"))
                shutil.copyfileobj(old, new)


def asks_for_calculation(path: Path) -> bool:
    # openpyxl says so of every workbook that does not deny it.
    with ZipFile(path) as archive:
        return bool(re.search(rb"fullCalcOnLoad=.(1|true)", archive.read("xl/workbook.xml")))


def unescape(text: str) -> str:
    """``_x000D_`` is a carriage return. An emoji may be written as two such halves."""
    if "_x" not in text:
        return text
    text = re.sub("_x([0-9A-Fa-f]{4})_", lambda found: chr(int(found[1], 16)), text)
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
