import os

os.environ.update(
    TUTTI_SOCKET_IFNAME="lo", GLOO_SOCKET_IFNAME="lo", MASTER_ADDR="127.0.0.1", OMP_NUM_THREADS="1"
)


def pytest_sessionstart():
    """Compiles the backend before any test's clock runs."""
    from tutti._build import load

    load()
