"""What symcomp writes holds no folders, and takes the place of an old file with care."""

import linecache
import os
import pickle
import runpy
import stat
import sys
from pathlib import Path

import pytest

import symcomp as sc
import symcomp.tensor as st
from symcomp.backends import cache

x = st.vector("x")
posix = pytest.mark.skipif(os.name != "posix", reason="it needs permissions and links")


@pytest.fixture(params=["save", "export"])
def write(request):
    return getattr(sc.function([x], x * 2), request.param)


def test_no_folder_is_written_anywhere(tmp_path, monkeypatch):
    monkeypatch.setattr(sc.config, "_cache_dir", tmp_path)
    y = st.exp(x[3] * 0.1234)
    f = sc.function([x], y)
    f.save(tmp_path / "f")
    f.export(tmp_path / "f.py")
    assert cache.info().entries
    written = [pickle.dumps([f, y]), *(path.read_bytes() for path in tmp_path.iterdir())]
    for folder in Path(__file__).parent, Path(sc.__file__).parent, Path(sys.prefix) / "lib":
        assert not any(os.fsencode(folder) in content for content in written)


def test_a_line_is_quoted_only_while_it_is_the_same(tmp_path):
    model = tmp_path / "model.py"
    model.write_text("import symcomp as sc\nf = sc.function([x], x[5], target='numpy')")
    stored = pickle.dumps(runpy.run_path(str(model), {"x": x})["f"])
    with pytest.raises(IndexError, match=r"model.py:2: f = sc.function"):
        pickle.loads(stored)([1.0])
    model.write_text("\nanother = line")
    linecache.checkcache()
    with pytest.raises(IndexError, match=r"model.py:2$"):
        pickle.loads(stored)([1.0])


@posix
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_writing_again_keeps_permissions_and_links(tmp_path, write, mode):
    (path := tmp_path / "model").write_bytes(b"old")
    path.chmod(mode)
    (link := tmp_path / "latest").symlink_to("model")
    with path.open("rb") as reader:
        write(link)
        assert reader.read() == b"old" != path.read_bytes()
    assert link.is_symlink() and stat.S_IMODE(path.stat().st_mode) == mode
    assert sorted(tmp_path.iterdir()) == [link, path]


@posix
def test_a_new_file_has_the_usual_permissions(tmp_path, write):
    (tmp_path / "plain").touch()
    write(tmp_path / "new")
    assert len({path.stat().st_mode for path in tmp_path.iterdir()}) == 1


def test_an_error_names_the_file_that_was_asked_for(tmp_path, write):
    with pytest.raises(FileNotFoundError, match="model'"):
        write(tmp_path / "absent" / "model")
