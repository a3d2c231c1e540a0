import os
import time
from hashlib import sha256

import psutil

from ablate.runs.identity import DataFile

SIZE = 8 * 2**20


def test_large_data_is_read_again_only_after_it_changes(tmp_path):
    path = tmp_path / "large.bin"
    data = DataFile({"_target_": "mine.Task", "path": str(path)}, "path")

    def digest_and_whether_read():
        before = psutil.Process().io_counters().read_chars
        return data.content(), psutil.Process().io_counters().read_chars - before >= SIZE

    path.write_bytes(first := bytes(SIZE))
    time.sleep(2.1)  # A file that has only just been written is never trusted to its times.
    assert digest_and_whether_read() == (sha256(first).hexdigest(), True)
    assert digest_and_whether_read() == (sha256(first).hexdigest(), False)

    times = path.stat()
    path.write_bytes(second := b"1" * SIZE)
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))  # as `cp -p` and `rsync` do
    assert digest_and_whether_read() == (sha256(second).hexdigest(), True)
