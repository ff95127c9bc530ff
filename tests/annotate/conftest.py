import pytest
from label_studio_sdk import LabelStudio

from annotate.label_studio.server import start_server, stop_server
from datatools.store.project import Project


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    """A project whose own Label Studio stands in for a user's server, which cannot read other projects' folders."""
    project = Project.create(tmp_path_factory.mktemp("host"), ["drone"])
    yield project
    stop_server(project)
    project.close()


@pytest.fixture
def studio(host, monkeypatch):
    """Label Studio's own client, for doing what people do there."""
    address = start_server(host)
    monkeypatch.setenv("LABEL_STUDIO_URL", address.url)
    monkeypatch.setenv("LABEL_STUDIO_API_KEY", address.api_key)
    return LabelStudio(base_url=address.url, api_key=address.api_key)
