import gzip
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile

import pytest

from ablate.errors import InputError
from ablate.tasks import babi_files
from ablate.tasks.babi_files import digest, read_files

TRAIN = "qa1_single-supporting-fact_train.txt"


def test_every_form_of_the_data_has_one_digest(babi_folder, pack, tmp_path):
    downloads = tmp_path / "downloads"
    downloads.mkdir()
    shutil.copy(pack(), downloads)
    renamed = shutil.copytree(babi_folder / "en", tmp_path / "other" / "my stories")
    folders = [babi_folder / "en", babi_folder, babi_folder.parent, tmp_path, downloads, renamed]
    forms = [*folders, pack(), pack("tar"), pack("zip")]
    assert len({digest(str(path), "en", [8, 1]) for path in forms}) == 1
    assert "porch" in read_files(pack(), "EN", [1])[1, "train"].text


def test_digest_follows_the_content_of_the_selected_files(babi_folder):
    file = babi_folder / "en" / TRAIN
    text = file.read_text()
    before = digest(babi_folder, "en", [1])
    assert before not in {digest(babi_folder, "en-10k", [1]), digest(babi_folder, "en", [1, 8])}

    (babi_folder / "en" / "qa8_lists-sets_test.txt").write_text("not selected")
    file.write_text(text.upper() + "\n", encoding="utf-8-sig", newline="\r\n")
    assert digest(babi_folder, "en", [1]) == before
    file.write_text(text.replace("attic", "barn"))
    assert digest(babi_folder, "en", [1]) != before


def test_digest_needs_neither_torch_nor_a_download():
    script = (
        "import sys; from ablate.tasks.babi_files import digest; "
        "print(digest(None, 'en', None), {'torch', 'pooch'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed == "babi_tasks_1-20_v1-2 set()\n"


@pytest.mark.parametrize(
    ("below", "subset", "tasks", "message"),
    [
        ("nowhere", "en", [1], "nowhere, which does not exist"),
        (f"en/{TRAIN}", "en", [1], "single task file"),
        ("en", "en-10k", [1], "Set task.subset=en."),
        (".", "en10k", [1], r"Did you mean en-10k\?"),
        (".", "en", [1, 2, 8], r"lacks qa2_\*test.txt, qa2_\*train.txt.*task.tasks=\[1,8\]"),
        (".", "en", None, "and 32 more files"),
    ],
)
def test_a_wrong_selection_is_explained(babi_folder, below, subset, tasks, message):
    with pytest.raises(InputError, match=message):
        read_files(babi_folder / below, subset, tasks)


def test_an_empty_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no bAbI files"):
        read_files(tmp_path, "en", [1])


def test_two_candidates_are_never_guessed_between(babi_folder):
    shutil.copytree(babi_folder, babi_folder.with_name("copy"))
    with pytest.raises(InputError, match=r"Both .* are the subset en"):
        read_files(babi_folder.parent, "en", [1])
    shutil.copy(babi_folder / "en" / TRAIN, babi_folder / "en" / "QA1_train.TXT")
    with pytest.raises(InputError, match=r"holds both QA1_train\.TXT and qa1_single"):
        read_files(babi_folder, "en", [1])


def test_another_encoding_is_named_with_its_line(babi_folder):
    (babi_folder / "en" / TRAIN).write_text("1 Ada left.\n2 Zoé left.\n", encoding="latin-1")
    with pytest.raises(InputError, match=f"{TRAIN}, line 2: not UTF-8"):
        read_files(babi_folder, "en", [1])


@pytest.mark.parametrize("kind", ["gztar", "zip"])
def test_a_cut_off_archive_is_refused(pack, kind):
    archive = pack(kind)
    os.truncate(archive, archive.stat().st_size // 2)
    with pytest.raises(InputError, match="is damaged"):
        read_files(archive, "en", [1])


def test_damage_that_only_the_checksum_reveals_is_refused(pack, tmp_path):
    stored = gzip.compress(pack("tar").read_bytes(), compresslevel=0)
    archive = tmp_path / "flipped.tar.gz"
    archive.write_bytes(stored.replace(b"attic", b"antic"))
    with pytest.raises(InputError, match="is damaged"):
        read_files(archive, "en", [1])


def test_oversized_data_is_refused_unread(babi_folder, tmp_path):
    os.truncate(babi_folder / "en" / TRAIN, babi_files.MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="over the limit of 64 MiB"):
        read_files(babi_folder, "en", [1])

    header = tarfile.TarInfo(f"en/{TRAIN}")
    header.size = babi_files.MAX_ARCHIVE_BYTES + 1
    (tmp_path / "huge.tar").write_bytes(header.tobuf())
    with zipfile.ZipFile(tmp_path / "crowded.zip", "w") as crowded:
        for index in range(babi_files.MAX_ARCHIVE_ENTRIES + 1):
            crowded.writestr(str(index), "")
    for name in ("huge.tar", "crowded.zip"):
        with pytest.raises(InputError, match="10,000 entries or 1,024 MiB"):
            read_files(tmp_path / name, "en", [1])
