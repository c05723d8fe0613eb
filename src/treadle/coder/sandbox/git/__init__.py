"""Git, whole inside the sandbox, with nothing planted for the user's own git to run.

- `repository` runs git from outside, safely, and finds the repositories that it would enter;
- `config` gives commands a private copy of each configuration, and carries harmless keys back;
- `hidden` keeps git from taking a file that the sandbox hides for a deleted one;
- `checkouts` tells a branch's version of an agent's settings from one that a command made up.

Everything here blocks, so call it in a thread.
"""
