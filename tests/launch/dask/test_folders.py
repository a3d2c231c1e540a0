"""A run's folder arrives as it was sent, and nothing in it can reach beyond its place."""

import os
import random

import pytest

from ablate.launch.dask.folders import Entry, Incoming, Outgoing, Piece, Unusable, contents

RUN = "net-s0-abc"


def carry(outgoing, folder, incoming):
    """Send a folder's pieces. Return its entries, and how many bytes that took."""
    pieces, size = outgoing.pieces(folder, contents(folder), {}), 0
    while True:
        try:
            incoming.store(piece := next(pieces))
            size += len(piece.data)
        except StopIteration as end:
            return end.value, size


def picture(folder):
    paths = {name: folder / name for name in contents(folder)}
    return {
        name: p.readlink() if p.is_symlink() else p.is_dir() or p.read_bytes()
        for name, p in paths.items()
    }


@pytest.fixture
def incoming(tmp_path):
    return Incoming(tmp_path / "results", RUN)


@pytest.mark.parametrize("seed", range(10))
def test_a_folder_that_keeps_changing_arrives_as_it_is(seed, tmp_path, incoming):
    chance, outgoing = random.Random(seed), Outgoing(RUN)
    (folder := tmp_path / "there").mkdir()
    (folder / "work/out").mkdir(parents=True)
    (folder / "work/latest").symlink_to("out/a")
    incoming.folder.mkdir(parents=True)
    for step in range(12):
        for name in chance.sample(["output.log", "work/é b", "work/out/a", "work/out/c"], 2):
            path, action = folder / name, chance.choice(["ab", "wb", "delete"])
            if action == "delete" and "/" in name:
                path.unlink(missing_ok=True)
            else:
                with path.open(action.replace("delete", "ab")) as file:
                    file.write(chance.randbytes(chance.choice([0, 5, 5, 300])))
                os.utime(path, ns=(step, step))
        entries, _ = carry(outgoing, folder, incoming)
        if chance.random() < 0.3:
            incoming.install(incoming.assemble(entries, is_durable=False))
        else:
            incoming.update(entries)
        assert picture(incoming.folder) == picture(folder)


def test_only_what_is_new_is_sent_and_the_end_comes_in_one_step(tmp_path, incoming):
    (folder := tmp_path / "there").mkdir()
    (folder / "output.log").write_bytes(b"a" * 1000)
    (folder / "checkpoint.pt").write_bytes(os.urandom(2**21 + 1))
    outgoing = Outgoing(RUN)
    incoming.install(incoming.assemble(carry(outgoing, folder, incoming)[0], is_durable=True))
    before = picture(incoming.folder)
    with (folder / "output.log").open("ab") as log:
        log.write(b"the end")
    entries, size = carry(outgoing, folder, incoming)
    fresh = incoming.assemble(entries, is_durable=True)
    assert size == len("the end") and picture(incoming.folder) == before
    incoming.install(fresh)
    assert picture(incoming.folder) == picture(folder)


def file(name):
    return Entry(name, "file", "part", mode=0o4777)


ESCAPES = {
    "upwards": [file("../../../outside/new")],
    "a sibling": [file("../other/result.json")],
    "absolute": [file("{outside}/new")],
    "a folder": [Entry("../made", "folder")],
    "through its link": [Entry("door", "link", "{outside}"), file("door/new")],
    "through a link that was there": [file("earlier/new")],
    "onto a link that was there": [Entry("shortcut", "file", "part", start=4)],
    "a link through a link": [Entry("door", "link", "{outside}"), Entry("door/new", "link", ".")],
    "a content from outside": [Entry("copy", "file", "../../../outside/kept")],
    "a file from outside": [Entry("earlier/kept", "file")],
    "a link that leads out": [Entry("out", "link", "../../../outside/kept")],
    "an absolute link": [Entry("out", "link", "{outside}/kept")],
    "two links that lead out": [Entry("a/up", "link", ".."), Entry("out", "link", "a/up/../..")],
    "no name": [file("")],
}


@pytest.mark.parametrize("is_whole", [True, False])
@pytest.mark.parametrize("entries", ESCAPES.values(), ids=ESCAPES)
def test_a_returned_folder_cannot_write_outside_its_place(entries, is_whole, tmp_path, incoming):
    (outside := tmp_path / "outside").mkdir()
    (outside / "kept").write_text("mine")
    incoming.folder.mkdir(parents=True)
    (incoming.folder / "earlier").symlink_to(outside)
    (incoming.folder / "shortcut").symlink_to(outside / "kept")
    incoming.store(Piece(RUN, "part", b"theirs"))

    def beyond():
        found = picture(tmp_path).items()
        return {name: content for name, content in found if RUN not in name}

    before = beyond()
    entries = [
        each._replace(
            name=each.name.format(outside=outside), source=each.source.format(outside=outside)
        )
        for each in entries
    ]
    try:
        if is_whole:
            incoming.install(incoming.assemble(entries, is_durable=False))
        else:
            incoming.update(entries)
    except Unusable:
        pass
    else:
        for name in set(contents(incoming.folder)) - {"earlier", "shortcut"}:
            assert (incoming.folder / name).resolve().is_relative_to(incoming.folder)
    assert beyond() == before


def test_no_id_or_mode_is_trusted(tmp_path, incoming):
    with pytest.raises(Unusable):
        Incoming(tmp_path, "../elsewhere")
    with pytest.raises(Unusable):
        incoming.store(Piece(RUN, "../elsewhere", b""))
    incoming.store(Piece(RUN, "part", b""))
    incoming.install(incoming.assemble([file("program")], is_durable=False))
    assert (incoming.folder / "program").stat().st_mode & 0o7002 == 0
