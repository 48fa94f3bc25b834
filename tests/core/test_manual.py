"""Every name that the manual shows can be imported from where it is shown."""

import ast
import re
from pathlib import Path
from pkgutil import resolve_name

import pytest

ROOT = Path(__file__).parents[2]
MANUAL = "\n".join(
    page.read_text(encoding="utf-8") for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"))
)
IMPORT = re.compile(r"^ *(from cotea_\S+ import (?:\([^)]*\)|.+))", re.MULTILINE)
DOTTED = re.compile(r"(?:`|^ *import )(cotea_[a-z]+(?:\.\w+)+)", re.MULTILINE)


def shown_names():
    imports = [ast.parse(line).body[0] for line in IMPORT.findall(MANUAL)]
    imported = {f"{each.module}.{alias.name}" for each in imports for alias in each.names}
    return sorted(imported.union(DOTTED.findall(MANUAL)))


def test_both_import_lines_and_names_in_the_text_are_found():
    assert {"cotea_client.Client", "cotea_core.report_page.render_html"} <= set(shown_names())


@pytest.mark.parametrize("name", shown_names())
def test_a_name_in_the_manual_can_be_imported(name):
    resolve_name(name)
