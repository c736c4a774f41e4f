"""usage: extract.py PAGE OUTPUT

Writes the programs of the manual's page into one header, each in a namespace named after its heading.
"""

import re
import sys
from pathlib import Path

page, output = (Path(argument) for argument in sys.argv[1:])
text = page.read_text(encoding="utf-8")
parts = []
for section in re.finditer(r"^## (.+?)\n.*?^```cpp\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
    name, code = re.sub(r"\W", "", section[1]).lower(), section[2]
    line = text.count("\n", 0, section.start(2)) + 1
    # Once they have been included outside the namespace, the program's own includes do nothing.
    parts += re.findall(r"^#include .*", code, re.MULTILINE)
    parts += [f"namespace {name} {{", f'#line {line} "{page}"', code, "}"]
output.write_text("\n".join(["// NOLINTBEGIN", *parts, "// NOLINTEND\n"]), encoding="utf-8")
