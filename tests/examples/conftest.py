import subprocess
import sys
from importlib.util import find_spec

import pytest

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
FETCH = f"""
from huggingface_hub import snapshot_download
files = ["config.json", "model.safetensors", "*token*.json", "vocab.txt"]
snapshot_download({MINILM!r}, allow_patterns=files)
"""


@pytest.fixture
def minilm(tmp_path_factory, monkeypatch):
    """The name of a pretrained encoder, which has been fetched into the tests' own cache."""
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path_factory.getbasetemp() / "hub"))
    if not find_spec("transformers"):
        pytest.skip("needs transformers")
    if subprocess.run([sys.executable, "-c", FETCH], capture_output=True).returncode:
        pytest.skip(f"needs {MINILM} from its hub")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")  # or each run would ask for newer files
    return MINILM
