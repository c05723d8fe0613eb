"""`treadle serve` and `treadle web`: a project's sessions over HTTP, and a page that uses them."""

from treadle.server.listener import Page, run_server

__all__ = ["Page", "run_server"]
