"""Git, whole inside the sandbox, with nothing planted for the user's own git to run.

- `repository` runs git from outside, safely, and finds the repositories that it would enter;
- `copies` gives commands a private `config` and `hooks`, and carries back what is harmless;
- `sentry` disarms what a command plants in a git folder, and `rebase` the steps of a rebase;
- `closed` lets git work around files that are hidden or read-only, through `marks`, `following`
  and `versions`. `forecast` tells when it cannot, and `untracked` makes good a side effect;
- `fixtures` spares the bare repositories that a project tracks;
- `lines` guesses what a command line does with git;
- `checkouts` tells a branch's version of an agent's settings from one that a command made up.

Everything here blocks, so call it in a thread.
"""
