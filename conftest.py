"""Makes every test repeatable, and keeps it out of the user's own cache."""

import os
from collections.abc import Iterator

import pytest
from hypothesis import settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TENSMITH_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield
