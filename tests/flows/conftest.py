import pytest


@pytest.fixture(scope="session", autouse=True)
def prefect_server():
    """One temporary server on loopback, for flows run here and for commands run as processes."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker
    from prefect.server.api.server import SubprocessASGIServer
    from prefect.settings import PREFECT_API_URL, temporary_settings

    server = SubprocessASGIServer()
    server.start(timeout=180)
    with (
        pytest.MonkeyPatch.context() as patch,
        temporary_settings({PREFECT_API_URL: server.api_url}),
    ):
        patch.setenv("PREFECT_API_URL", server.api_url)
        yield server.api_url
        APILogWorker.drain_all()
        EventsWorker.drain_all()
    server.stop()
