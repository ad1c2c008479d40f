"""What the engine, the fork server and the workers say to each other.

The engine writes requests to a worker as lines of JSON. A worker may begin a request only after it has read
that request's line number from a second pipe. The engine can read those tokens too, and so take back requests
that have not begun, with no doubt about who has them.

A worker answers in frames on the pipe that is also its stdout and stderr, so all that precedes an
answer is that request's log. A frame starts with a random mark and is short enough to be written atomically.
"""

from select import PIPE_BUF
from struct import Struct

TOKEN = Struct("<I")
MARK_SIZE = 12
HEADER = Struct(f"={MARK_SIZE}sBH")  # the mark, the flags below, the length of what follows
LONGEST_PAYLOAD = PIPE_BUF - HEADER.size

READY = 1  # the payload is the worker's process id
MORE = 2  # the payload goes on in the next frame
ERROR = 4  # the payload is a message instead of JSON
SLOW = 8  # the body took too long to share a worker with others
LAST = 16  # the worker takes no more requests

WORKER_NUMBER = Struct("I")  # engine to fork server, with the worker's three descriptors
EXIT = Struct("Ii")  # fork server to engine: a worker's number and its exit code
FORK_FAILED = 1000

VARIABLES = ("input", "steps", "run", "schedule", "event", "item")
