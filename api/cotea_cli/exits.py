"""The exit statuses."""

from enum import IntEnum


class Exit(IntEnum):
    OK = 0
    REFUSED = 1
    USAGE = 2
    FAILED = 3
    CANCELLED = 4
    UNAVAILABLE = 5
    UNAUTHORIZED = 6
    PARTIAL = 7
    REJECTED = 8
    INTERRUPTED = 130
    BROKEN_PIPE = 141


MEANINGS = {
    Exit.OK: "done",
    Exit.REFUSED: "the job, the data or the request was refused",
    Exit.USAGE: "the command line or a setting is wrong, or names a file that cannot be used",
    Exit.FAILED: "the job or evaluation failed",
    Exit.CANCELLED: "it was cancelled",
    Exit.UNAVAILABLE: "the server is down or busy; try again",
    Exit.UNAUTHORIZED: "the key is missing or wrong",
    Exit.PARTIAL: "some images were unreadable; the others were predicted",
    Exit.REJECTED: "the job succeeded, but its model is rejected; the model is kept",
    Exit.INTERRUPTED: "Ctrl-C; a submitted job keeps running",
}
