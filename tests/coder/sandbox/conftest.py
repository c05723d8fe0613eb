from tests.coder.sandbox.harness import bench, project, template  # noqa: F401
from tests.coder.sandbox.internet import authority, internet, resolver  # noqa: F401
from tests.coder.sandbox.worlds import same_dates  # noqa: F401
