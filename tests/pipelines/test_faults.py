import random
import resource
import signal

import pytest

from tests import faults


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scene")
    return folder, faults.make_scene(folder)


@pytest.mark.parametrize("name", ["add", "import", "export", "prelabel", "rollback"])
def test_a_killed_or_interrupted_command_finishes_when_run_again(scene, tmp_path, name):
    folder, command, rng = scene[0], scene[1][name], random.Random(name)
    expected, seconds = faults.undisturbed(folder, tmp_path, command)
    for how in (signal.SIGKILL, signal.SIGINT):
        faults.interrupt(folder, tmp_path, command, expected, rng.uniform(0.5, 0.9) * seconds, how)


@pytest.mark.parametrize("name", ["add", "export", "export hdf5"])
def test_a_write_that_finds_no_room_gets_a_message_and_loses_nothing(scene, tmp_path, name):
    folder, command = scene[0], scene[1][name]
    expected, _ = faults.undisturbed(folder, tmp_path, command)
    process = faults.start(
        faults.copy_of(folder, tmp_path),
        command,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (150_000,) * 2),
    )
    errors = process.communicate()[1]
    assert (process.returncode, "Traceback" in errors, "free space" in errors) == (1, False, True), errors
    assert "the system:" not in errors
    faults.recovers(tmp_path, command, expected)


def test_commands_at_once_give_what_one_gives(scene, tmp_path):
    folder, commands = scene
    expected, _ = faults.undisturbed(folder, tmp_path, commands["add"])
    faults.copy_of(folder, tmp_path)
    for process in [faults.start(tmp_path, command) for command in (commands["add"], commands["add"], ["status"])]:
        errors = process.communicate()[1]
        assert process.returncode == 0, errors
    assert faults.outcome(tmp_path) == expected
