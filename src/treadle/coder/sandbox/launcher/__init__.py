"""The small program that confines itself and starts commands.

It runs under `python -I -S` as a top-level package, so it imports only the quick parts of the
standard library, `treadle.supervision`, and itself by relative name. Three kinds of process are
involved:

- the *launcher*, one per sandbox, which forks a supervisor for each request on its channel;
- a *supervisor*, one per running command, which adopts all that the command starts, and ends it
  when its socket closes. If nothing is left, it takes another command;
- a *warden* outside the confinement, which keeps the mounts in place, disarms what is planted for
  git, and cleans up if the launcher or Treadle is killed.

Treadle reads back a greeting, exit statuses, lists of ports and new sockets, and nothing else.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal as signal
else:  # the same without its enums, which would slow the launcher's start
    import _signal as signal  # noqa: F401
