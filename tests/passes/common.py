"""What the tests of rewrites share."""

import pytest

# For a rewrite that reaches no kernel of its own, where an emulated GPU would only take time.
on_real_devices = pytest.mark.sampled_on(None)


def layers_of(device, net):
    return device.session(net).profile(net.feeds, timed=False)
