import json

import pytest


@pytest.fixture
def write(tmp_path):
    """Write text, or anything else as JSON, under the test's folder."""

    def write(name, content=""):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
        return path

    return write
