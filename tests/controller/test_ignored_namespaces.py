"""The metric by which `action: ignore` on a namespace silences its alerts."""

import pytest

from tests.support.fake_kube_api import failure


def ignored(fake):
    return [name for name in ("ml", "vision") if fake.metric("namespace_ignored", pod_namespace=name)]


@pytest.mark.parametrize("kind", ["annotations", "labels"])
@pytest.mark.parametrize("watched", [(), ("ml", "vision")])
def test_it_follows_the_namespace_and_outlasts_an_outage(fake, kind, watched):
    def set_action(action):
        fake.api.patch("namespaces", None, "ml", {"metadata": {kind: {"memslope.io/action": action}}})

    for namespace in "ml", "vision":
        fake.add_job("ft", namespace, action=None)
    fake.start_controller(namespaces=watched)
    set_action("ignore")
    assert (fake.run(1), ignored(fake)) == (None, ["ml"])
    set_action(None)
    fake.api.intercept = lambda call: failure(503, "down")
    assert fake.run(1)
    assert ignored(fake) == ["ml"]
    fake.api.intercept = lambda call: None
    fake.run(1)
    assert ignored(fake) == []
