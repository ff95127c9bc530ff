"""Downloading from a loopback server that waits 50 ms."""

import asyncio
import multiprocessing
import time

import cv2
import numpy as np
from aiohttp import web

from annotate.servers import free_port, is_listening
from benchmarks import peers
from benchmarks.harness import DATA, WORK, fresh, new_project, skyloop, timed, versus

PHOTOS = 4000


def _serve(port):
    """Distinct photos: each is its own mix of two real ones."""
    real = [
        cv2.resize(cv2.imread(str(path)), (500, 375))
        for path in sorted((DATA / "formats" / "voc100" / "images").iterdir())
    ]
    pairs = [(a, b) for a in range(len(real)) for b in range(a)]
    order = np.random.default_rng(0).permutation(len(pairs))[:PHOTOS]
    bodies = [
        cv2.imencode(".jpg", cv2.addWeighted(real[pairs[i][0]], 0.6, real[pairs[i][1]], 0.4, 0))[1].tobytes()
        for i in order
    ]

    async def answer(request):
        await asyncio.sleep(0.05)
        return web.Response(body=bodies[int(request.match_info["number"])], content_type="image/jpeg")

    app = web.Application()
    app.router.add_get("/{number}.jpg", answer)
    web.run_app(app, host="127.0.0.1", port=port, backlog=1024, print=None, access_log=None)


def fetch():
    port, program = free_port(), peers.python("img2dataset").with_name("img2dataset")
    server = multiprocessing.Process(target=_serve, args=(port,), daemon=True)
    server.start()
    try:
        while server.is_alive() and not is_listening(port):
            time.sleep(0.1)
        WORK.mkdir(exist_ok=True)
        urls = WORK / "urls.txt"
        urls.write_text("".join(f"http://127.0.0.1:{port}/{number}.jpg\n" for number in range(PHOTOS)))
        ours = skyloop(
            new_project("fetch"), "fetch", urls, "--class", "bird", "--connections", 128, "--allow-private", "--json"
        )
        options = [
            "--processes_count=2",
            "--thread_count=64",
            "--number_sample_per_shard=2000",
            "--resize_mode=no",
            "--skip_reencode=True",
        ]
        peer = timed(program, f"--url_list={urls}", f"--output_folder={fresh('img2dataset')}", *options)
        arrived = len(list((WORK / "img2dataset").rglob("*.jpg")))
        versus(f"{ours.json['added']} and {arrived} photos", ours, "img2dataset", peer)

        with (WORK / "fall11.txt").open("w") as file:
            for synset in range(14_000):
                file.write("".join(f"n{synset:08d}_{n}\thttp://127.0.0.1:{port}/{n}.jpg\n" for n in range(1000)))
        last = skyloop(
            new_project("fetch"),
            "fetch",
            WORK / "fall11.txt",
            "--synset",
            "n00013999=bird",
            "--per-class",
            20,
            "--allow-private",
            "--json",
        )
        print(f"{last.json['added']} photos of the last synset in 14 million lines: {last}")
        (WORK / "fall11.txt").unlink()
    finally:
        server.terminate()
