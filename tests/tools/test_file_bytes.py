"""Edits change only what was asked for, and searches miss nothing."""

import os
from pathlib import Path

import pytest
from support.scripts import attempt, write

from retinue.testing import call

FREELY = {"permission_mode": "unrestricted"}


async def use(*calls, **fields):
    tools = ["read_file", "write_file", "edit_file", "search_files", "list_files", "shell"]
    return (await attempt(*calls, tools=tools, run=FREELY, **fields))[0]


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\r\nb\r\nc\nd\r\n", "a\nb", "a\nx\nb", b"a\r\nx\r\nb\r\nc\nd\r\n"),
        (b"a\r\nb\nc\r\nd\r\n", "a\nb\nc\nd", "a\nb\nc\nx", b"a\r\nb\nc\r\nx\r\n"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"a\r\nb\r\n", "a\r\nb\r\n", "a\nb\n", b"a\nb\n"),
        (b"\xef\xbb\xbfa\\1\n", "a", "\\1é", b"\xef\xbb\xbf\\1\xc3\xa9\\1\n"),
        ("é\r\nb".encode("utf-16"), "é\nb", "ü\nb", "ü\r\nb".encode("utf-16")),
        (b"caf\xe9 tea", "tea", "milk", b"caf\xe9 milk"),
        (b"caf\xe9 tea", "tea", "thé", "not UTF-8"),
        (b"\x89PNG\0a", "a", "b", "not a text file"),
    ],
)
async def test_an_edit_changes_its_own_bytes_or_is_refused(before, old, new, after):
    Path("file").write_bytes(before)
    (said,) = await use(call("edit_file", path="file", old=old, new=new))
    assert Path("file").read_bytes() == (before if isinstance(after, str) else after)
    assert (after if isinstance(after, str) else "Edited") in said


async def test_a_file_keeps_its_owner_and_its_links(tmp_path):
    write(tmp_path, {"owned": "a", "linked": "a"})
    os.link("linked", "twin")
    owner = (12345, 12345) if os.getuid() == 0 else (os.getuid(), os.getgid())
    os.chown("owned", *owner)
    found = await use(*(call("edit_file", path=p, old="a", new="b") for p in ("owned", "linked")))
    assert Path("owned").read_text() == "b"
    assert (os.stat("owned").st_uid, os.stat("owned").st_gid) == owner
    assert "2 hard links" in found[1] and os.path.samefile("linked", "twin")
    assert sorted(os.listdir()) == ["linked", "owned", "twin"]


async def test_a_search_finds_text_however_it_was_saved(tmp_path):
    write(tmp_path, {"src/long.js": "x" * 9000 + "needle", "node_modules/a/b.js": "needle"})
    Path("latin.txt").write_bytes(b"one\ncaf\xe9 au lait\n")
    Path("dos.c").write_bytes(b"\xef\xbb\xbfstop;\r\ngo\r\n")
    Path("wide.txt").write_bytes("café\r\n".encode("utf-16"))
    Path("data.bin").write_bytes(b"\0\0lait\0")
    Path("big.log").write_text("filler\n" * 400_000 + "last\n")
    found = await use(
        call("search_files", pattern="café"),
        call("search_files", pattern="^stop;$"),
        call("list_files", glob="*.{txt,c}"),
        call("search_files", pattern="lait", glob="!*.txt"),
        call("search_files", pattern="last"),
        call("search_files", pattern="needle", glob="./src/**/*.js"),
        call("search_files", pattern="needle", path="node_modules"),
        call("read_file", path="wide.txt"),
    )
    note = "\n[Not searched: node_modules. Give one as path.]"
    assert all(text.endswith(note) for text in found[:6])
    assert [text.removesuffix(note) for text in found] == [
        "latin.txt:2:café au lait\nwide.txt:1:café",
        "dos.c:1:stop;",
        "dos.c\nlatin.txt\nwide.txt",
        "data.bin: a binary file that matches",
        "big.log:400001:last",
        f"src/long.js:1:…{'x' * 125}needle",
        "node_modules/a/b.js:1:needle",
        "café\r\n",
    ]


async def test_an_endless_search_stops_and_says_so(monkeypatch):
    monkeypatch.setattr("retinue.tools.searching.SECONDS", 0.2)
    Path("slow").write_text("a" * 60 + "b")
    assert "Stopped unfinished" in (await use(call("search_files", pattern="^(a|aa)+$")))[0]


async def test_the_model_sees_both_ends_of_a_long_output():
    (seen,) = await use(call("shell", command="echo first; seq 100000; echo 3 failed"))
    assert "3 failed" in seen and "first\n1\n2\n" in seen and len(seen) < 60_000


async def test_a_scoped_shell_runs_only_its_commands():
    allowed = ["echo", "echo 'a; $b' \"c\" 2>&1 | wc -w", "echo a && echo b"]
    refused = [
        "touch made",
        "echoes",
        "wc -l",
        "echo a; touch made",
        "echo a\ntouch made",
        "echo a & touch made",
        "echo a | touch made",
        "echo $(touch made)",
        'echo "`touch made`"',
        "echo a > made",
        "echo a 2>&1made",
        "echo <(touch made)",
        "echo a #'\ntouch made #'",
        "echo \\'; touch made; echo \\'",
        "PATH=. echo a",
    ]
    calls = [call("shell", command=command) for command in allowed + refused]
    found = await use(calls, shell_commands=["echo *", "wc -w"])
    assert [text.split() for text in found[:3]] == [[], ["3"], ["a", "b"]]
    assert all(text.startswith("Nothing ran") for text in found[3:]) and not os.listdir()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("é\r\n".encode("utf-8-sig"), "é\r\nb\r\n".encode("utf-8-sig")),
        ("é\n".encode("utf-16"), "é\nb\n".encode("utf-16")),
        ("é\n".encode("cp1252"), "é\n".encode("cp1252")),
    ],
)
async def test_reading_a_file_and_writing_it_back_keeps_its_form_or_is_refused(before, after):
    Path("[id].txt").write_bytes(before)
    read, _, listed = await use(
        call("read_file", path="[id].txt"),
        call("write_file", path="[id].txt", content="é\nb\n"),
        call("list_files", glob="[id].txt"),
    )
    assert (read.strip(), Path("[id].txt").read_bytes(), listed) == ("é", after, "[id].txt")
