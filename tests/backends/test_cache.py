"""The cache of compiled code."""

import multiprocessing
import os
import time
from pathlib import Path

import pytest

from symcomp.backends import cache
from symcomp.graph.settings import config

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(config, "_cache_dir", tmp_path / "cache")
    monkeypatch.setattr(cache, "_memory", type(cache._memory)())
    return config.cache_dir


def from_disk(key, otherwise=b"remade"):
    cache._memory.clear()
    return cache.fetch(key, lambda: otherwise)


def start(target):
    process = multiprocessing.get_context("fork").Process(target=target, daemon=True)
    process.start()
    return process


def test_memory_then_disk(folder):
    assert cache.fetch("a/../b", lambda: b"code") == b"code"
    assert from_disk("a/../b") == b"code"
    (entry,) = folder.iterdir()
    assert cache.info() == (folder, 1, entry.stat().st_size, config.cache_limit)
    entry.unlink()
    assert cache.fetch("a/../b", lambda: b"remade") == b"code"


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:100], lambda b: b[:-1] + b"!"])
def test_a_damaged_entry_is_replaced(folder, damage):
    cache.fetch("key", lambda: b"code" * 100)
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert from_disk("key") == b"remade"
    assert from_disk("key", b"again") == b"remade"


def test_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(cache, "_MEMORY_LIMIT", 2500)
    for key in "abcdefgh":
        assert cache.fetch_with_header(key, lambda: (["a\nb"], b"\n" * 999)) == (
            ["a\nb"],
            b"\n" * 999,
        )
        assert key in cache._memory and len(cache._memory) <= 3


def test_an_unusable_folder(folder):
    folder.write_text("a file is in the way")
    assert cache.fetch("key", lambda: b"code") == b"code"
    assert cache.info().entries == 0


def test_a_full_disk(folder, monkeypatch):
    def fill(path, contents):
        path.touch()
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill)
    assert cache.fetch("key", lambda: b"code") == b"code"
    assert not list(folder.iterdir())


def test_an_error_while_making_is_raised(folder):
    with pytest.raises(FileNotFoundError):
        cache.fetch("key", (folder / "absent").read_bytes)
    assert not list(folder.iterdir())


def test_discard_and_clear_leave_other_files(folder):
    for key in "ab":
        cache.fetch(key, lambda: b"code")
    (folder / "diary.entry").touch()
    cache.discard("a")
    assert [cache.fetch(key, lambda: b"remade") for key in "ab"] == [b"remade", b"code"]
    cache.clear()
    assert [path.name for path in folder.iterdir()] == ["diary.entry"]
    assert cache.fetch("b", lambda: b"remade") == b"remade"


def test_the_least_recently_used_goes_first(monkeypatch):
    monkeypatch.setattr(config, "cache_limit", 2500)
    for age, key in enumerate("ab"):
        cache.fetch(key, lambda: bytes(1000))
        os.utime(cache._path(key, ".entry"), (age, age))
    from_disk("a")
    cache.fetch("c", lambda: bytes(1000))
    assert [len(from_disk(key, b"")) for key in "acb"] == [1000, 1000, 0]


def test_the_folder_is_listed_seldom_and_stays_within_its_limit(monkeypatch):
    monkeypatch.setattr(config, "cache_limit", 64_000)
    listings, trim = [], cache._trim
    monkeypatch.setattr(cache, "_trim", lambda: listings.append(None) or trim())
    for key in range(110):
        cache.fetch(str(key), lambda: bytes(68), from_source=False)
    assert len(listings) == 10
    for key in range(110, 125):
        cache.fetch(str(key), lambda: bytes(5000), from_source=False)
        assert cache.info().size <= 64_000


@needs_fork
def test_processes_make_an_entry_once(tmp_path):
    def make():
        (tmp_path / f"made by {os.getpid()}").touch()
        time.sleep(0.2)
        return b"code"

    for process in [start(lambda: cache.fetch("key", make)) for _ in range(3)]:
        process.join()
        assert process.exitcode == 0
    assert len(list(tmp_path.glob("made by *"))) == 1


@needs_fork
@pytest.mark.parametrize("dies", [True, False])
def test_a_dead_or_stuck_maker_is_not_awaited(monkeypatch, dies):
    making = multiprocessing.get_context("fork").Event()
    maker = start(lambda: cache.fetch("key", lambda: (making.set(), time.sleep(600))))
    try:
        assert making.wait(60)
        monkeypatch.setattr(cache, "_PATIENCE", 600 if dies else 0.05)
        if dies:
            maker.kill()
        assert cache.fetch("key", lambda: b"code") == b"code"
    finally:
        maker.kill()
        maker.join()


def test_the_environment_key_follows_the_text_and_not_its_date(monkeypatch, tmp_path):
    monkeypatch.setattr(cache, "PACKAGE", str(tmp_path))
    keys = []
    for date, text in enumerate(["a = 1", "a = 1", "a = 2"]):
        (tmp_path / "rule.py").write_text(text)
        os.utime(tmp_path / "rule.py", (date, date))
        keys.append(cache.environment_key.__wrapped__())
    assert keys[0] == keys[1] != keys[2]


@pytest.mark.parametrize(("kept", "module"), [("a.zip", "a.zip/cache.py"), ("cache.pyc",) * 2])
def test_an_installation_without_source_files_is_refused(monkeypatch, tmp_path, kept, module):
    """Else every version of symcomp would have one key, and routines could not be translated."""
    (tmp_path / kept).touch()
    monkeypatch.setattr(cache, "__file__", str(tmp_path / module))
    with pytest.raises(RuntimeError, match="an archive or has only bytecode"):
        cache.environment_key.__wrapped__()


@pytest.mark.parametrize("fact", ["_release", "source"])
def test_the_environment_key_follows(monkeypatch, tmp_path, fact):
    key = cache.environment_key.__wrapped__
    monkeypatch.setattr(cache, "PACKAGE", str(tmp_path))
    before = key()
    assert key() == before
    if fact == "source":
        (tmp_path / "rules").mkdir()
        (tmp_path / "rules" / "rule.py").write_text("changed = True")
    else:
        monkeypatch.setattr(cache, fact, lambda *_: "another")
    assert key() != before
