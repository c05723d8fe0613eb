"""The small program that confines itself and starts commands.

It runs under `python -I -S` as a top-level package, so it imports only the quick parts of the
standard library, and itself by relative name. Three kinds of process are involved:

- the *launcher*, one per sandbox, which forks a supervisor for each request on its channel;
- a *supervisor*, one per command, which adopts all that the command starts, and ends it when its
  socket closes;
- under Landlock, a *warden* outside the confinement, which ends what a killed launcher leaves.

Requests flow one way. Treadle reads back a greeting and exit statuses, and acts on nothing else.
"""
