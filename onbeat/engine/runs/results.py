"""What became of an attempt, in a form that any process can apply."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from onbeat.core.clock import DAY
from onbeat.core.errors import OnbeatError
from onbeat.core.values import checked_json
from onbeat.engine.runs.artifacts import Artifact
from onbeat.nodes.protocol import Answer, AskApproval, Failed, RunChild, SkipRun, Succeeded, Wait
from onbeat.secrets.vault import Vault

_LONGEST_WAIT_MS = 36_500 * DAY  # a connector may ask for more than a column holds


class Success(Struct, array_like=True, tag=True, gc=False):
    output: str | None  # JSON
    files_at: str | None = None  # where the run has scratch files
    secrets: str | None = None  # the revision of those that were masked
    artifacts: list[Artifact] | None = None  # if its step has any


class Failure(Struct, array_like=True, tag=True, gc=False):
    error: str
    output: str | None = None
    least_wait_ms: int = 0  # before another attempt
    files_at: str | None = None
    secrets: str | None = None
    artifacts: list[Artifact] | None = None


class Sleep(Struct, array_like=True, tag=True):
    wait: Wait


class StartChild(Struct, array_like=True, tag=True):
    workflow: str  # JSON, as is the next
    input: str


class Ask(Struct, array_like=True, tag=True):
    question: AskApproval


class Skip(Struct, array_like=True, tag=True):
    reason: str


class Fault(Struct, array_like=True, tag=True):
    """A bug of onbeat's own, which ends the whole run."""

    error: str


Result = Success | Failure | Sleep | StartChild | Ask | Skip | Fault


def result_of(answer: Answer | Result, vault: Vault) -> Result:
    """Secrets in it are sealed or masked, since it may be stored as it is."""
    try:
        if isinstance(answer, Succeeded):
            return Success(_stored(answer.output, vault), answer.files_at, vault.revision)
        if isinstance(answer, Failed):
            error = vault.masker.mask_error(answer.error)
            output = _stored(answer.output, vault)
            least_wait_ms = max(0, min(answer.retry_after_ms or 0, _LONGEST_WAIT_MS))
            return Failure(error, output, least_wait_ms, answer.files_at, vault.revision)
        if isinstance(answer, RunChild):
            name = vault.protect(checked_json(answer.name, "the workflow's name"))
            return StartChild(name, vault.seal(checked_json(answer.input, "the child run's input")))
        if isinstance(answer, AskApproval):
            return Ask(replace(answer, message=vault.masker.mask_error(answer.message)))
        if isinstance(answer, SkipRun):
            return Skip(vault.masker.mask_error(answer.reason))
        return Sleep(answer) if isinstance(answer, Wait) else answer
    except OnbeatError as error:
        return Failure(vault.masker.mask_error(error.message))
    except Exception as error:  # one odd answer must not keep the others from being reported
        return Fault(vault.masker.mask_error(repr(error)))


def _stored(output: Any, vault: Vault) -> str | None:
    return None if output is None else vault.protect(checked_json(output, "the step's output"))
