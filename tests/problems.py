"""A small training problem for the ensemble's loop."""

from flowsift.config import load_config
from flowsift.models.kinds import fit_model
from flowsift.models.runtime import Runtime

NETWORKS = [
    "ensemble.experts=[hast-1, sam, sizes]",
    "ensemble.selector_rate=0.001",
    "ensemble.sb_weight=0.2",
    "ensemble.sf_weight=0.2",
    "ensemble.batch_size=31",
]


class _Caught(Exception):
    pass


def problem_for(loaded, *settings):
    """The problem that `learn` hands to the loop, cut to one batch of an odd size."""

    def catch(problem, hooks):
        problem.train, problem.validation = problem.train[::6][:31], problem.validation[::4]
        raise _Caught(problem)

    try:
        fit_model(
            loaded.split(), load_config(None, [*NETWORKS, *settings]), Runtime(run_loop=catch)
        )
    except _Caught as caught:
        return caught.args[0]
