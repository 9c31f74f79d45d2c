import pytest

from ringway_overlay.routing import geometry_names


@pytest.fixture(params=geometry_names())
def overlay(request):
    return request.param
