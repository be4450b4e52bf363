"""`arlenvs eval`."""

import arlenvs
from arlenvs.cli.arguments import AsJson
from arlenvs.cli.flags import PolicyFlags, TaskFlags, play_arguments, with_groups
from arlenvs.cli.playing import EnvNames, Out, play_and_report


@with_groups
def command(names: EnvNames, what: TaskFlags, who: PolicyFlags, out: Out = None, as_json: AsJson = False) -> None:
    """Evaluate a model or another policy. Exits 1 if any episode ended in an error."""
    arguments = play_arguments(what, who)
    play_and_report(lambda folder: arlenvs.evaluate(names, out=folder, **arguments), out, as_json)
