"""One suite that every environment must pass, ours and a user's alike."""

from typing import Any, NamedTuple

from arlenvs.conformance.checks import CHECKS, NotApplicableError, Subject
from arlenvs.rollout.spec import EnvSource

__all__ = ["CheckResult", "check"]


class CheckResult(NamedTuple):
    """The outcome of one check."""

    name: str
    status: str  # passed, failed or skipped
    detail: str


def check(env: str, **options: Any) -> list[CheckResult]:
    """Run the conformance suite on an environment, as `arlenvs check` does.

    Args:
        env: An id, a short name or `module:Id`.
        **options: The environment's options.

    Returns:
        For each check its `name`, its `status` (passed, failed or skipped) and a `detail`.

    Raises:
        OptionError: The name or an option is wrong.
        DataError: The environment's data cannot be read.
    """
    subject = Subject(EnvSource.find(env), options)
    subject.make()  # a bad name, option or file is the caller's error, not a failed check
    return [_run(name, subject) for name in CHECKS]


def _run(name: str, subject: Subject) -> CheckResult:
    try:
        CHECKS[name](subject)
    except NotApplicableError as reason:
        return CheckResult(name, "skipped", str(reason))
    except AssertionError as error:
        return CheckResult(name, "failed", str(error))
    except Exception as error:
        return CheckResult(name, "failed", f"{type(error).__name__}: {error}")
    return CheckResult(name, "passed", CHECKS[name].__doc__ or "")
