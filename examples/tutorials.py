"""Run the manual's tutorials in full: print their results, and renew their pictures.

python examples/tutorials.py [NAME]...
"""

import re
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import matplotlib

DOCS = Path(__file__).resolve().parents[1] / "docs"


def python_blocks(page):
    return "".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))


def main(names):
    matplotlib.use("agg")
    for name in names or sorted(page.stem for page in DOCS.glob("tutorials/*.md")):
        print(f"\n{name}", flush=True)
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            exec(python_blocks(DOCS / f"tutorials/{name}.md"), {"__name__": "tutorial"})
            shutil.copy(f"{name}.png", DOCS / "pictures")


if __name__ == "__main__":
    main(sys.argv[1:])
