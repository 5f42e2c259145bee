"""Opening a report in headless Chromium."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

# The printable widths between the report's 12 mm margins, at 96 pixels an inch.
LAYOUTS = {"screen": ("screen", 1200), "A4": ("print", 703), "Letter": ("print", 725)}
_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
_FIND_OVERFLOWS = """<script>
document.querySelectorAll("details").forEach(details => details.open = true);
const overflows = [...document.querySelectorAll("html, table, td, th, figure, p, li, h1, h3")].filter(element =>
    element.scrollWidth > element.clientWidth + 1 ||
    element.getBoundingClientRect().right > (element.parentElement ?? element).getBoundingClientRect().right + 1);
document.title = JSON.stringify({
    width: innerWidth, overflows: overflows.map(element => element.tagName + " " + element.textContent.slice(0, 60))});
</script>"""


def dump_dom(page_path, profile_directory, *flags):
    browser = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not browser:
        pytest.skip("Chromium is not on PATH")
    arguments = [browser, *_FLAGS, *["--no-sandbox"] * (os.geteuid() == 0), f"--user-data-dir={profile_directory}"]
    arguments += [*flags, "--dump-dom", page_path.as_uri()]
    return subprocess.run(arguments, capture_output=True, text=True, check=True, timeout=120).stdout


def find_overflows(page_path, scratch_directory, layout_name):
    """The elements that are wider than their container, in a copy of the page that may run a script."""
    media, width = LAYOUTS[layout_name]
    page = re.sub("<meta http-equiv[^>]*>", "", page_path.read_text()).replace(f"@media {media}", "@media all")
    copy_path = scratch_directory / f"{layout_name}.html"
    copy_path.write_text(page.replace("</body>", f"{_FIND_OVERFLOWS}</body>"))
    dom = dump_dom(copy_path, scratch_directory / "profile", f"--window-size={width},900", "--hide-scrollbars")
    result = json.loads(html.unescape(re.search("<title>(.*?)</title>", dom)[1]))
    assert result["width"] == width
    return result["overflows"]
