"""The one rule for a run's limits and rounds, whether Python, the command line, the server or a worker goes on."""

import dataclasses
from time import time

from rolebus.events import OptionsSet
from rolebus.runtime.options import DEFAULT_ROUNDS, RunOptions
from rolebus.runtime.state import RunState


def options_in_effect(state: RunState, options: RunOptions) -> tuple[OptionsSet, int | None]:
    """The options to record, and the last round to run. What is not given anew stays as the run had it."""
    before = state.options
    limits = (before.limits if before else dataclasses.asdict(options.limits)) | options.limits.as_given()
    first = state.round if options.follow_up else (before and before.first_round) or 0
    rounds = options.max_rounds
    if rounds is DEFAULT_ROUNDS:
        rounds = None if options.listen else before.max_rounds if before else options.default_rounds
        # A run that was killed after its last round has not yet stopped at that limit.
        stopped = state.last_stop is not None or (state.started is not None and state.started.forked_from)
        if stopped and rounds is not None and state.round >= first + rounds and not state.round_open:
            rounds = options.default_rounds and state.round - first + options.default_rounds
    # A script that resumes a run does not know better than the command line how its team was built.
    launch = before.launch if before and not {"target", "served"} & {*(options.launch or ())} else options.launch
    last = None if rounds is None else first + rounds
    if options.more_rounds is not None:
        last = state.round - state.round_open + options.more_rounds
    return OptionsSet(time(), state.round, limits, rounds, launch, first or None), last
