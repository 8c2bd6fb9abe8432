"""Opening a report in Chromium."""

import base64
import hashlib
import html
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from benchmarks.report import CHROMIUM_FLAGS


def in_browser(report, body, width=1280):
    """What the JavaScript function with this body returns, once the page has loaded. The page's own policy holds."""
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium")
    script = f"""onload = async () => {{
        const all = selector => [...document.querySelectorAll(selector)];
        document.title = JSON.stringify(await (async () => {{ {body} }})().catch(String));
    }}"""
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    page = Path(report).read_text().replace("script-src ", f"script-src 'sha256-{digest}' ")
    Path("page.html").write_text(f"{page}<script>{script}</script>")
    flags = [*CHROMIUM_FLAGS, "--user-data-dir=profile", f"--window-size={width},900", "--virtual-time-budget=5000"]
    words = [browser, *flags, "--dump-dom", Path("page.html").resolve().as_uri()]
    shown = subprocess.run(words, capture_output=True, text=True, timeout=120)
    return json.loads(html.unescape(re.search("<title>(.*?)</title>", shown.stdout)[1]))
