import http.server
import os
import subprocess
import threading

import pytest

import tensormill as tm
from tensormill.contrib import cc, utils
from tensormill.contrib.download import download, download_testdata


def test_a_temporary_folder_goes_with_its_object():
    folder = utils.tempdir()
    path = folder.path
    (folder / "a.txt").write_text("a")
    assert (folder.listdir(), folder.relpath("a.txt")) == (["a.txt"], str(path / "a.txt"))
    del folder
    assert not path.exists()


def test_a_temporary_folder_can_be_kept_and_never_takes_over_another(tmp_path):
    with utils.TempDirectory.set_keep_for_debug(), utils.tempdir(tmp_path / "kept"):
        pass
    with pytest.raises(tm.TVMError, match="exists"):
        utils.tempdir(tmp_path / "kept")
    assert os.listdir(tmp_path) == ["kept"]


@pytest.mark.toolchain
def test_a_program_links_with_a_static_library_and_survives_a_failed_rebuild(tmp_path):
    (tmp_path / "seven.c").write_text("int seven(void) { return 7; }")
    (tmp_path / "main.c").write_text("int seven(void); int main(void) { return seven(); }")
    subprocess.run([cc.get_cc(), "-c", "seven.c"], cwd=tmp_path, check=True)
    cc.create_staticlib(tmp_path / "seven.a", tmp_path / "seven.o")
    cc.create_executable("main", ["main.c", "seven.a"], cwd=tmp_path)
    with pytest.raises(tm.TVMError, match=r"this command failed(.|\n)*seven"):
        cc.create_executable("main", "main.c", cwd=tmp_path)
    assert subprocess.run([tmp_path / "main"]).returncode == 7


def test_a_cross_compiler_adds_its_own_options_and_files():
    link = cc.cross_compiler(lambda *args, options: (args, options), ["-a"], "so", None, ["x.c"])
    assert link("out", ["lib.o"], ["-b"]) == (("out", ["lib.o", "x.c"]), ["-a", "-b"])


def test_a_file_is_downloaded_once_unless_it_is_to_be_replaced(tmp_path):
    source, copy = tmp_path / "source", tmp_path / "new" / "copy"
    for content, options, expected in [
        ("one", {}, "one"),
        ("three", {}, "one"),
        ("three", {"size_compare": True}, "three"),
        ("seven", {"size_compare": True}, "three"),
        ("seven", {"overwrite": True}, "seven"),
    ]:
        source.write_text(content)
        download(source.as_uri(), copy, **options)
        assert copy.read_text() == expected


def test_test_data_stays_in_its_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_DATA_ROOT_PATH", str(tmp_path / "data"))
    (source := tmp_path / "source").write_text("cat")
    path = download_testdata(source.as_uri(), "cat.png", module=["a", "b"])
    assert path == str(tmp_path / "data/a/b/cat.png")
    assert (tmp_path / "data/a/b/cat.png").read_text() == "cat"
    with pytest.raises(tm.TVMError, match="outside"):
        download_testdata(source.as_uri(), "../cat.png")


@pytest.fixture
def flaky_server(monkeypatch):
    """The address of a server whose first two answers break off."""
    answers = iter([b"ha", b"hal", b"whole"])

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", "5")
            self.end_headers()
            self.wfile.write(next(answers))

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}/file"
        server.shutdown()


def test_a_download_that_breaks_off_harms_nothing_and_is_tried_again(flaky_server, tmp_path):
    (path := tmp_path / "file").write_text("earlier")
    with pytest.raises(tm.TVMError, match="only 2 of 5 bytes"):
        download(flaky_server, path, overwrite=True, retries=1)
    assert (os.listdir(tmp_path), path.read_text()) == (["file"], "earlier")
    download(flaky_server, path, overwrite=True)
    assert path.read_text() == "whole"
