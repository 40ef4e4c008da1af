"""What the unit tests share: seeded Hypothesis settings, and likelihoods as the verbs assemble them."""

import hypothesis
from hypothesis import strategies

import roosig
from roosig.fitting.pois import with_statistic
from roosig.likelihood.likelihood import Likelihood
from roosig.model.hypothesis import Hypothesis
from roosig.roofit.assembly import assemble

# A busy machine must not fail a test, so nothing is judged by the clock.
seeded = hypothesis.settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=20,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
seeds = strategies.integers(0, 2**32 - 1)


def likelihood_of(workspace, **question):
    """Call it inside `computing`. The keywords are fields of roosig's `Hypothesis`."""
    question = Hypothesis(**question)
    evaluator = assemble(workspace if isinstance(workspace, roosig.Model) else roosig.load_model(workspace), question)
    return with_statistic(Likelihood.of(evaluator, evaluator.parameters), question.sides)


def point_of(likelihood, **values):
    """The stored parameter point, with some values replaced."""
    point = likelihood.parameters.start.copy()
    for name, value in values.items():
        point[likelihood.parameters.column[name]] = value
    return point
