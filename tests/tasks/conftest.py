import shutil
from pathlib import Path

import pytest

WHEREABOUTS = """\
1 Ada went to the attic.
2 Where is Ada? \tattic\t1
3 Bo went to the cellar.
4 Where is Bo? \tcellar\t3
1 Bo went to the {place}.
2 Where is Bo? \t{place}\t1
"""
LUGGAGE = """\
1 Ada took the lamp.
2 Ada took the rope.
3 What is Ada carrying?\tlamp,rope\t1 2
"""


@pytest.fixture
def babi_folder(tmp_path):
    """Made-up stories, laid out like the official archive: two subsets of tasks 1 and 8."""
    root = tmp_path / "données bAbI" / "tasks_1-20_v1-2"
    for subset, place in [("en", "porch"), ("en-10k", "shed")]:
        (root / subset).mkdir(parents=True)
        for split in ("train", "test"):
            (root / subset / f"qa1_single-supporting-fact_{split}.txt").write_text(
                WHEREABOUTS.format(place=place)
            )
            (root / subset / f"qa8_lists-sets_{split}.txt").write_text(LUGGAGE)
    return root


@pytest.fixture
def pack(babi_folder, tmp_path):
    def pack(kind="gztar"):
        return Path(shutil.make_archive(tmp_path / "babi", kind, babi_folder.parent))

    return pack
