"""Against a real Label Studio server."""

import os
import threading

import httpx
import psutil
import pytest

from annotate.label_studio import client as client_module
from annotate.label_studio import push as push_module
from annotate.label_studio.pull import progress_by_person
from annotate.label_studio.remote import connect
from annotate.label_studio.server import credentials, credentials_file, start_server, stop_server
from annotate.servers import free_port
from converters.formats.label_studio_results import IGNORE_LABEL
from datatools.boxes import Boxes
from datatools.store.classes import add_class, rename_class
from datatools.store.conflicts import open_conflicts
from datatools.store.labels import Label, add_labels
from datatools.store.rollback import roll_back
from datatools.store.samples import read_samples, select_samples
from datatools.store.snapshots import take_snapshot
from pipelines.ingest.add import add
from pipelines.ingest.options import AddOptions
from pipelines.labelling import pull, push
from tests.making import flight, photo, save


@pytest.fixture
def pushed(project, studio, tmp_path):
    """Four 200x100 photos in Label Studio, as their tasks in sample order."""
    add(project, [save(tmp_path / f"{name}.jpg", photo(index, (200, 100))) for index, name in enumerate("abcd")])
    push(project)
    return tasks_of(project, studio)


def tasks_of(project, studio):
    with connect(project) as remote:
        return sorted(
            studio.tasks.list(project=remote.id, fields="all", page_size=500).items,
            key=lambda task: task.data["sample"],
        )


def region(x=10, label="drone", **more):
    value = {"x": x, "y": 20, "width": 20, "height": 10, "rectanglelabels": [label], **more}
    return [{"id": "a", "type": "rectanglelabels", "from_name": "label", "to_name": "image", "value": value}]


def truth(project):
    return [None if sample.boxes is None else sample.boxes.xyxy.round(3).tolist() for sample in read_samples(project)]


def api(method, path, **options):
    headers = {"Authorization": f"Token {os.environ['LABEL_STUDIO_API_KEY']}"}
    return httpx.request(
        method, os.environ["LABEL_STUDIO_URL"] + path, headers=headers, trust_env=False, **options
    ).raise_for_status()


def test_a_server_that_cannot_read_our_folder_gets_uploads_and_no_task_twice(project, studio, pushed):
    assert api("GET", pushed[0].data["image"]).content == next(read_samples(project)).path.read_bytes()
    assert push(project).created == 0
    project.db.execute("DELETE FROM tasks")
    assert (push(project).created, len(tasks_of(project, studio))) == (0, 4)


def test_rotated_skipped_empty_and_ignored(project, studio, pushed):
    studio.annotations.create(pushed[0].id, result=region(50, rotation=90))
    studio.annotations.create(pushed[1].id, result=region(), was_cancelled=True)
    studio.annotations.create(pushed[2].id, result=[])
    studio.annotations.create(pushed[3].id, result=region(90, IGNORE_LABEL))
    assert pull(project).changed == 3
    assert truth(project) == [[[90, 20, 100, 60]], None, [], [[180, 20, 200, 30]]]
    assert (list(read_samples(project))[3].boxes.ignored.tolist(), project.classes) == ([True], ("drone", "bird"))
    assert pull(project).changed == 0


def test_edits_and_deletions_are_noticed(project, studio, pushed):
    answers = [studio.annotations.create(task.id, result=region()) for task in pushed]
    pull(project)
    studio.annotations.update(answers[0].id, result=region(30))
    studio.annotations.delete(answers[1].id)
    studio.tasks.delete(str(pushed[2].id))
    report = pull(project)
    assert (report.changed, report.withdrawn, report.tasks_deleted) == (1, 1, 1)
    assert truth(project) == [[[60, 20, 100, 30]], None, [[20, 20, 60, 30]], [[20, 20, 60, 30]]]
    assert project.value("SELECT count(*) FROM boxes") == 5


def test_a_pull_reads_only_what_changed_yet_notices_a_bulk_deletion(project, studio, pushed, monkeypatch):
    studio.annotations.create(pushed[0].id, result=region())
    pull(project)
    with connect(project) as remote:
        project.remember(f"{remote.key} pulled", "2999-01-01T00:00:00.000000Z")
        assert next(remote.client.tasks(remote.id, "id", "2999-01-01T00:00:00.000000Z")) == []
    api(
        "POST",
        "/api/dm/actions/",
        params={"id": "delete_tasks_annotations", "project": remote.id},
        json={"selectedItems": {"all": True, "excluded": []}},
    )
    assert (pull(project).withdrawn, truth(project)[0]) == (1, None)


def test_two_people_are_both_kept_and_their_disagreement_is_shown(project, studio, pushed, skyloop):
    second = api("POST", "/api/users/", json={"email": "second@localhost", "username": "second"}).json()["id"]
    for task, x in ((pushed[0], 60), (pushed[1], 10.2)):
        studio.annotations.create(task.id, result=region())
        studio.annotations.create(task.id, result=region(x), completed_by=second)
    assert pull(project).conflicts == 1
    assert skyloop(project, "check", "--json").json["conflicts"] == [
        {"id": 1, "name": "a.jpg", "counts": "second@localhost", "differs": "owner@localhost"}
    ]
    assert {row["person"]: row["frames"] for row in progress_by_person(project)} == {
        "owner@localhost": 2,
        "second@localhost": 2,
    }


def test_a_label_that_changed_on_both_sides_is_a_conflict(project, studio, pushed):
    add_labels(project, [Label(1, Boxes([150, 50, 190, 90], [1]), "imported", "a.csv", "file")], project.classes)
    studio.annotations.create(pushed[0].id, result=region())
    pull(project)
    (conflict,) = open_conflicts(project)
    assert (truth(project)[0], conflict.other_boxes.xyxy.tolist()) == ([[20, 20, 60, 30]], [[150, 50, 190, 90]])


def test_classes_added_on_either_side_and_renamed_here(project, studio, pushed):
    studio.annotations.create(pushed[0].id, result=region())
    add_class(project, '=kite <"&/>')
    rename_class(project, "drone", "uav")
    push(project)
    with connect(project) as remote:
        assert remote.details["parsed_label_config"]["label"]["labels"] == [
            "uav",
            "bird",
            '=kite <"&/>',
            "drone",
            IGNORE_LABEL,
        ]
    studio.annotations.create(pushed[1].id, result=region(label="balloon"))
    pull(project)
    assert [project.classes[sample.boxes.class_id[0]] for sample in read_samples(project) if sample.boxes] == [
        "uav",
        "balloon",
    ]


def test_pushes_carry_predictions_and_refresh_them(trained, studio):
    assert push(trained, limit=5).created == 5
    tasks = tasks_of(trained, studio)
    assert sum(len(task.predictions) for task in tasks) >= 4
    sample_id = tasks[0].data["sample"]
    add_labels(
        trained,
        [Label(sample_id, Boxes([48, 32, 96, 64], [1]), "tracker", "track", "track", "proposed")],
        trained.classes,
    )
    report = push(trained, ids=[sample_id])
    (task,) = (task for task in tasks_of(trained, studio) if task.data["queue"] == "fix")
    (prediction,) = task.predictions
    assert (report.created, report.updated, prediction.result[0]["value"]["x"]) == (0, 1, 10)
    assert (push(trained).created, truth(trained).count(None)) == (10, 15)


def test_a_personal_token_is_refreshed_when_it_expires(host, project, studio, pushed, monkeypatch):
    monkeypatch.setenv("LABEL_STUDIO_API_KEY", api("POST", "/api/token/").json()["token"])
    studio.annotations.create(pushed[0].id, result=region())
    with connect(project) as remote:
        remote.client._http.headers["Authorization"] += "x"
        assert remote.client.call("GET", f"/api/projects/{remote.id}/")["task_number"] == 4
    assert pull(project).changed == 1


def test_a_wrong_token_and_a_dead_address_are_named(project, studio, skyloop, monkeypatch):
    monkeypatch.setenv("LABEL_STUDIO_API_KEY", "0" * 40)
    assert "does not accept the token" in skyloop(project, "label", "push", status=1).err
    monkeypatch.setenv("LABEL_STUDIO_URL", f"http://127.0.0.1:{free_port()}")
    assert "does not answer" in skyloop(project, "label", "push", status=1).err


def test_a_push_survives_a_lost_answer_and_a_restart(host, project, studio, tmp_path, monkeypatch):
    add(project, [save(tmp_path / f"{index}" / "a.jpg", photo(index, (32, 32))) for index in range(230)])
    monkeypatch.setattr(client_module, "PAGE_SIZE", 50)
    port, create, calls = httpx.URL(os.environ["LABEL_STUDIO_URL"]).port, push_module._create, []

    def unlucky(remote, offers, *more):
        calls.append(len(offers))
        create(remote, offers, *more)
        if len(calls) == 1:
            project.db.execute("DELETE FROM tasks")
            with monkeypatch.context() as own:
                own.delenv("LABEL_STUDIO_URL")
                stop_server(host)
                threading.Timer(0, start_server, (host, port)).start()
                while not (host.root / ".skyloop" / "label-studio" / "server.json").exists():
                    threading.Event().wait(0.05)
            raise client_module.Interrupted("test", "the answer was lost", "")

    monkeypatch.setattr(push_module, "_create", unlucky)
    push(project)
    tasks = tasks_of(project, studio)
    assert ([task.data["sample"] for task in tasks], calls) == (list(range(1, 231)), [100, 100, 30])
    studio.annotations.create(tasks[-1].id, result=region())
    assert pull(project).changed == 1


def test_our_own_server_is_private(host, studio):
    url = os.environ["LABEL_STUDIO_URL"]
    listening = {
        c.laddr.ip
        for c in psutil.net_connections("tcp")
        if c.status == "LISTEN" and c.laddr.port == httpx.URL(url).port
    }
    assert listening == {"127.0.0.1"}
    assert credentials_file(host).stat().st_mode & 0o777 == 0o600
    with httpx.Client(base_url=url, trust_env=False) as visitor:
        assert visitor.get("/user/login/", headers={"Host": "other.invalid"}).status_code == 400
        assert visitor.get("/skyloop/enter", params={"key": "guess"}).status_code == 403
        assert visitor.get("/api/projects/").status_code == 401
        assert visitor.get("/user/login/").headers["Content-Security-Policy"].startswith("default-src 'self'")
        assert visitor.get("/skyloop/enter", params={"key": credentials(host)["login_key"]}).status_code == 302
        assert visitor.get(
            "/data/local-files/", params={"d": ".skyloop/label-studio/credentials.json"}
        ).status_code in (403, 404)


def test_a_pulled_keyframe_spreads_to_the_other_tasks(project, studio, tmp_path):
    add(project, [flight(tmp_path / "a.mp4", label=None)], AddOptions(every=10))
    push(project)
    box = {"y": 4000 / 128, "width": 1600 / 192, "height": 1600 / 128}
    studio.annotations.create(tasks_of(project, studio)[0].id, result=region(2000 / 192, **box))
    assert pull(project).accepted == 2
    last = tasks_of(project, studio)[2]
    (offered,) = last.predictions[0].result
    assert offered["value"]["x"] == pytest.approx(10_000 / 192, abs=1)
    studio.annotations.create(last.id, result=[offered | {"origin": "prediction"}])
    pull(project)
    assert [origins for _, origins in select_samples(project)] == [["human"], [], ["tracker"]]


def test_a_rollback_is_not_undone_by_the_next_pull(project, studio, pushed):
    before = take_snapshot(project).name
    studio.annotations.create(pushed[0].id, result=region())
    pull(project)
    roll_back(project, before)
    project.db.execute("DELETE FROM state WHERE key LIKE '% pulled'")
    assert (pull(project).changed, truth(project)) == (0, [None] * 4)
