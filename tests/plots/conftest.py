import pytest

from xkmeans.plots.style import use_offscreen_figures


@pytest.fixture(autouse=True)
def _use_offscreen_figures():
    with use_offscreen_figures():
        yield
