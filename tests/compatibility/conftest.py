import tarfile
from pathlib import Path

import pytest

ARCHIVE_PATH = Path(__file__).parent / "fixtures" / "0.1.0.tar.xz"


@pytest.fixture(scope="session")
def release_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("release")
    with tarfile.open(ARCHIVE_PATH) as archive:
        archive.extractall(directory)
    return directory


@pytest.fixture(autouse=True)
def working_directory(release_directory, monkeypatch):
    """Runs each test in the extracted archive. Tests write only to `tmp_path`."""
    monkeypatch.chdir(release_directory)
