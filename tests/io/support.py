"""Editing a saved file."""

import hashlib
import json
from pathlib import Path

FILES = Path(__file__).parents[1] / "files"


def resealed(content):
    """The text of a file whose checksum has been made to match, as the manual describes it."""
    content = {key: value for key, value in content.items() if key != "sha256"}
    if content.get("version") != 1:
        content["sha256"] = hashlib.sha256(json.dumps(content).encode()).hexdigest()
    return json.dumps(content)
