"""Turn two files of WikiText-2 into characters' codes, once for all runs of wikitext.yaml."""

import argparse
import hashlib
import sys
from pathlib import Path

import numpy as np

# The runs are so short that the set's validation file is enough to train on.
FILES = {
    "training": ("valid.txt", "f0737ed31fc1329026e95cb8b98e19c2a182c39c240ab909dc31abf2f8af58e8"),
    "test": ("test.txt", "d790b833ef8cf03a90db7bf1271b7520b83c45ce07ba3c1a9699df81e239eca0"),
}
CHARACTERS = 128  # ASCII; every other character becomes a question mark

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", type=Path, required=True)
folder = parser.parse_args().data

codes = {}
for split, (name, digest) in FILES.items():
    path = folder / name
    if not path.is_file() or hashlib.sha256(path.read_bytes()).hexdigest() != digest:
        sys.exit(f"{path} is missing, or is another text. wikitext.yaml says how to fetch it.")
    text = path.read_text(encoding="utf-8").encode("ascii", errors="replace")
    codes[split] = np.frombuffer(text, dtype=np.uint8)
np.savez("text.npz", characters=CHARACTERS, **codes)
