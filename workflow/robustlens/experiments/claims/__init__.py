"""Each claim of the two papers as a statistic with a threshold."""

from collections.abc import Callable
from dataclasses import replace

from robustlens.errors import RobustlensError
from robustlens.experiments.claims import (
    accuracies,
    attacked_inputs,
    bottleneck,
    clean_inputs,
    dynamics,
    threat_models,
)
from robustlens.experiments.claims.wording import Topic
from robustlens.experiments.entries import Entry
from robustlens.experiments.study import Study
from robustlens.layouts import Claim, results_in
from robustlens.specs import Result

TITLE = "The papers' claims, and our controls"
TOPICS = [
    item
    for module in (clean_inputs, attacked_inputs, dynamics, threat_models, accuracies, bottleneck)
    for item in vars(module).values()
    if isinstance(item, Topic)
]

claims = Entry(
    "claims", TITLE, True, lambda study: [one for topic in TOPICS for one in topic.claims(study)]
)


def so_far(is_current: Callable[[Result], bool]) -> Entry:
    """The same table from the results that there are. With all of them, it is `claims` itself."""

    def available(topic: Topic, study: Study) -> list[Claim]:
        try:
            found = topic.claims(study)
        except RobustlensError as error:
            statement = f"The claims of {topic.target}."
            return [Claim(topic.target, (topic.target,), "", statement, "", obstacle=str(error))]
        return [one if all(map(is_current, results_in(one))) else _unbuilt(one) for one in found]

    return replace(
        claims, describe=lambda study: [one for topic in TOPICS for one in available(topic, study)]
    )


def _unbuilt(claim: Claim) -> Claim:
    missing = f"Not built, or stale: build {' and '.join(claim.targets)}."
    return replace(claim, parts=(), networks=(), obstacle=f"{missing} {claim.obstacle}".strip())
