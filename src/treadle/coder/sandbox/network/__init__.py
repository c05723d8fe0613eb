"""The ways in and out of a sandbox's network.

A sandbox has only a loopback of its own. Its launcher makes sockets there and hands them to
Treadle, which listens and connects with them from outside:

- `proxy` takes a command's requests, `consent` decides on them, and `upstream` connects;
- `variables` leads tools to the proxy;
- `ports` joins loopback ports between the sandbox and the user's machine;
- `sockets` has the plumbing that they share.
"""
