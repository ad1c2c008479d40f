"""What the engine, the fork server and the workers say to each other.

The engine writes lines of JSON to a worker: first the job that it is to serve, then that job's requests. A worker
may begin a request only after it has read that request's number from a second pipe. The engine can read those tokens
too, and so take back requests that have not begun, with no doubt about who has them.

A worker answers in frames on the pipe that is also its stdout and stderr, so all that precedes an
answer is that request's log. A frame starts with a random mark and is short enough to be written atomically.
"""

from select import PIPE_BUF
from struct import Struct

TOKEN = Struct("<I")
MARK_SIZE = 12
# The mark, the flags below, the megabytes that the worker has grown by, and the length of what follows.
HEADER = Struct(f"={MARK_SIZE}sHHH")
LONGEST_PAYLOAD = PIPE_BUF - HEADER.size

READY = 1  # the payload is the worker's process id
MORE = 2  # the payload goes on in the next frame
ERROR = 4  # the payload is a message instead of JSON
SLOW = 8  # the body took too long to share a worker with others
LAST = 16  # the worker takes no more requests
DECLINED = 32  # the request was not begun, and needs a new worker
USED_RUN_DIR = 64  # the function could have seen the run's folder
ASKS_RUN_DIR = 128  # not an answer: the worker waits for a line that starts with RUN_DIR_REPLY
LOADING = 256  # not an answer: the worker has begun to load code, or with an empty payload has done so

RUN_DIR_REPLY = b"!"

WORKER_NUMBER = Struct("I")  # engine to fork server, with the worker's three descriptors
EXIT = Struct("Ii")  # fork server to engine: a worker's number and its exit code
FORK_FAILED = 1000

VARIABLES = ("input", "steps", "run", "schedule", "event", "item")
