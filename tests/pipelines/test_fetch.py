import gzip
import socket
import threading
import time
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from converters.formats.url_lists import read_url_list
from datatools.fetching import download
from datatools.fetching.synsets import resolve_synsets
from datatools.store.samples import read_samples
from tests.making import jpeg, photo, real_data, save


class Handler(BaseHTTPRequestHandler):
    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in ({"Content_Length": len(body)} | headers).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        server, (_, kind, *rest) = self.server, self.path.split("/")
        server.hits[self.path] += 1
        server.times.append(time.monotonic())
        number = int("".join(filter(str.isdigit, "".join(rest))) or 0)
        with suppress(OSError):
            if kind == "slow":
                server.active.append(1)
                server.peak = max(server.peak, len(server.active))
                time.sleep(0.15)
                server.active.pop()
            if kind in server.bodies:
                self.answer(200, server.bodies[kind])
            elif kind == "busy" and server.hits[self.path] == 1:
                self.answer(429, Retry_After=1)
            elif kind in ("404", "503"):
                self.answer(int(kind))
            elif kind in ("loop", "moved", "inside"):
                targets = {
                    "loop": self.path,
                    "moved": "/photo/77",
                    "inside": f"http://127.0.0.2:{server.server_port}/photo/1",
                }
                self.answer(302, Location=targets[kind])
            elif kind == "stalled":
                self.answer(200, b"\xff\xd8", Content_Length=5000)
                time.sleep(1)
            elif kind == "endless":
                self.send_response(200)
                self.end_headers()
                for _ in range(2000):
                    self.wfile.write(bytes(2**16))
            else:
                self.answer(200, jpeg(photo(number)))

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server():
    ThreadingHTTPServer.request_queue_size = 128
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as web:
        web.hits, web.times, web.active, web.peak = Counter(), [], [], 0
        web.bodies = {
            "html": b"<!DOCTYPE html><html>Sorry</html>",
            "cut": jpeg(photo(0))[:2000],
            "sorry": jpeg(photo(999)),
        }
        web.url = f"http://127.0.0.1:{web.server_port}"
        threading.Thread(target=web.serve_forever, args=(0.01,), daemon=True).start()
        yield web
        web.shutdown()


@pytest.fixture
def fetch(project, server, tmp_path, skyloop):
    def call(paths, *options, private=True):
        lines = [
            path.replace("{}", server.url) if "{}" in path or "://" in path else f"{server.url}/{path}"
            for path in paths
        ]
        skyloop(
            project, "fetch", save(tmp_path / "urls.txt", "\n".join(lines)), *options, *["--allow-private"] * private
        )
        return {
            url.removeprefix(f"{server.url}/"): outcome
            for url, outcome in project.db.execute("SELECT url, outcome FROM downloads")
        }

    return call


def test_each_failure_has_its_reason_and_only_passing_ones_are_retried(project, server, fetch):
    expected = {
        "photo/1": "ok",
        "moved": "ok",
        "photo/with space 2.jpg": "ok",
        "404": "status 404",
        "503": "status 503",
        "html": "HTML page",
        "cut": "truncated or damaged image",
        "loop": "redirect loop",
        "endless": "too large",
        "stalled": "timed out",
    }
    assert fetch(expected, "--class", "Bird", "--timeout", 0.5, "--max-megabytes", 1, "--retries", 1) == expected
    assert [server.hits[f"/{path}"] for path in ("404", "html", "endless", "503", "stalled")] == [1, 1, 1, 2, 2]
    assert [(sample.label_state, sample.class_id) for sample in read_samples(project)] == [("class_only", 1)] * 3


def test_retry_after_is_respected(server, fetch):
    assert fetch(["busy/1"]) == {"busy/1": "ok"}
    assert server.times[1] - server.times[0] >= 1


def test_a_second_run_asks_only_for_what_is_new_or_worth_retrying(server, fetch):
    fetch(["photo/1", "404", "503"], "--retries", 0)
    fetch(["photo/1", "404", "503", "photo/2", "photo/2"], "--retries", 0)
    assert set(server.hits.values()) == {1}
    fetch(["photo/1", "404", "503"], "--retries", 0, "--retry")
    assert server.hits == {"/photo/1": 1, "/photo/2": 1, "/404": 1, "/503": 2}


def test_an_unknown_placeholder_is_taken_back_once_many_urls_return_it(project, fetch):
    assert sorted(fetch(["sorry/1", "sorry/2"]).values()) == ["byte copy", "ok"]
    outcomes = fetch([f"sorry/{number}" for number in range(8)] + ["photo/1"])
    assert Counter(outcomes.values()) == {"placeholder": 8, "ok": 1}
    assert len(list(read_samples(project))) == 1


def test_flickrs_placeholders_are_known(server, fetch):
    server.bodies |= {kind: real_data(f"imagenet/placeholder.{kind}").read_bytes() for kind in ("gif", "png")}
    assert fetch(["gif", "png"]) == {"gif": "placeholder", "png": "placeholder"}


def test_private_addresses_need_permission(server, fetch):
    by_name = f"http://localhost:{server.server_port}/photo/2"
    assert fetch(["photo/1", by_name], private=False) == {"photo/1": "private address", by_name: "private address"}
    assert not server.hits
    assert fetch(["photo/1"])["photo/1"] == "ok"


def test_a_redirect_into_a_private_network_is_not_followed(server, fetch, monkeypatch):
    monkeypatch.setattr(download, "is_public", lambda address: address == "127.0.0.1")
    with socket.create_server(("127.0.0.2", server.server_port)) as inside:
        assert fetch(["inside"], private=False) == {"inside": "private address"}
        inside.setblocking(False)
        with pytest.raises(BlockingIOError):
            inside.accept()


def test_which_addresses_are_public():
    private = [
        "10.0.0.1",
        "169.254.1.1",
        "100.64.0.1",
        "0.0.0.0",
        "::1",
        "::ffff:127.0.0.1",
        "64:ff9b::7f00:1",
        "fe80::1%eth0",
        "224.0.0.1",
    ]
    assert [address for address in [*private, "1.2.3.4"] if download.is_public(address)] == ["1.2.3.4"]


def test_one_host_gets_few_connections_unless_told_otherwise(server, fetch):
    fetch([f"slow/{number}" for number in range(12)])
    assert server.peak == download.POLITE_PER_HOST
    fetch([f"slow/{number}" for number in range(20, 44)], "--connections", 10)
    assert download.POLITE_PER_HOST < server.peak <= 10


def test_synsets_are_picked_mapped_and_stopped_at_a_number(project, server, fetch):
    synsets = ("n01503061", "n02690373", "n02782093")
    lines = [
        f"{synset}_{i}\t{{}}/{'404' if i < 2 else 'photo'}/{n + 1}{i}"
        for n, synset in enumerate(synsets)
        for i in range(10)
    ]
    for _ in range(2):
        fetch(lines, "--synset", "n01503061=bird", "--synset", "airliner=airplane", "--per-class", 3)
    assert Counter(project.classes[sample.class_id] for sample in read_samples(project)) == {"bird": 3, "airplane": 3}
    assert sum(server.hits.values()) == 10


def test_imagenet_boxes_are_rescaled_to_the_image_that_arrived(project, fetch, tmp_path):
    box = (
        "<object><name>n01503061</name><bndbox><xmin>200</xmin><ymin>60</ymin><xmax>40</xmax><ymax>300</ymax>"
        "</bndbox></object>"
    )
    save(
        tmp_path / "xml" / "n01503061" / "n01503061_1.xml",
        f"<annotation><size><width>320</width><height>240</height></size>{box}</annotation>",
    )
    fetch(["n01503061_1 {}/photo/1"], "--class", "bird", "--boxes", tmp_path / "xml")
    (sample,) = read_samples(project)
    assert (sample.boxes.xyxy.tolist(), sample.boxes.class_id.tolist()) == ([[20, 30, 100, 120]], [1])


@pytest.mark.parametrize(
    ("name", "data", "ids"),
    [
        (
            "fall11.txt",
            b"n00000001_1\thttp://h/a b.jpg\nn00000001_2\thttp://h/\xe9.jpg\n",
            ["n00000001_1", "n00000001_2"],
        ),
        (
            "mapping.txt",
            b"n00000001_1 http://h/a b.jpg\r\n\r\nn00000001_2 http://h/%E9.jpg\r\n",
            ["n00000001_1", "n00000001_2"],
        ),
        ("bare.txt.gz", gzip.compress(b"\xef\xbb\xbfhttp://h/a b.jpg\n\nhttp://h/%E9.jpg"), ["", ""]),
        ("table.csv", b"My list\nTitle;Image URL\nx;http://h/a b.jpg\n;\ny;http://h/%E9.jpg\n", ["", ""]),
    ],
    ids=["fall11", "mapping", "gzip", "csv"],
)
def test_every_form_of_list(tmp_path, name, data, ids):
    entries = list(read_url_list(save(tmp_path / name, data)))
    assert ([entry.url for entry in entries], [entry.image_id for entry in entries]) == (
        ["http://h/a b.jpg", "http://h/%E9.jpg"],
        ids,
    )


@pytest.mark.parametrize("name", ["geturls-crlf.txt", "geturls-lf.txt"])
def test_real_lists(project, server, tmp_path, skyloop, name):
    data = real_data(f"imagenet/{name}").read_bytes().replace(b"{server}", f"{server.url}/photo".encode())
    assert (
        skyloop(
            project,
            "fetch",
            save(tmp_path / name, data),
            "--class",
            "bird",
            "--per-class",
            20,
            "--allow-private",
            "--json",
        ).json["added"]
        == 20
    )


def test_an_error_page_is_no_list(project, tmp_path, skyloop):
    page = save(tmp_path / "urls.txt", '<!DOCTYPE html>\n<html><a href="http://127.0.0.1/">Down</a></html>')
    assert "HTML page" in skyloop(project, "fetch", page, status=1).err


def test_a_name_of_several_synsets_lists_them():
    with pytest.raises(Exception, match=r"several synsets.*n02012849"):
        resolve_synsets({"crane": None})
