"""All the figures of a comparison, per domain and overall, and the paired test on them."""

import math

from pytest_abgate.records import Record, Role
from pytest_abgate.stats.figures import Domains, Figure, TaskRewards, column, figure, pass_k
from pytest_abgate.stats.signflip import p_value


class Scores(Record):
    """Both arms' figures over the tasks of one domain, or of all domains."""

    pass_at: dict[int, Figure]
    """The figures from pass^1 to pass^k. Rewards other than 0 and 1 have only the first, which is their mean."""
    tasks: int
    baseline_episodes: int
    candidate_episodes: int
    wins: int
    losses: int
    """`wins` and `losses` count the tasks on which the candidate's mean reward is higher, and lower."""

    @property
    def pass1(self) -> Figure:
        return self.pass_at[1]


class Comparison(Record):
    """Two arms' scores in each domain and overall, with the result of the paired test."""

    k: int
    binary: bool
    domains: dict[str, Scores]
    overall: Scores
    """The figures that decide."""
    mean_of_domains: Scores | None = None
    """The figures in which every domain weighs the same, where `overall` weighs every task the same."""
    p: float
    """The p-value of the one-sided sign-flip test on the sum of pass^1 and pass^k."""
    domain_p: dict[str, float] = {}
    """The same test in each domain alone, if there are several."""
    all_zero: bool

    def passk(self, scores: Scores) -> Figure:
        return scores.pass_at.get(self.k, Figure())

    def label(self, k: int) -> str:
        return f"pass^{k}" if self.binary else "mean reward"

    def only_for(self, role: Role) -> "Comparison":
        """Keep only one arm's side of each figure, in the comparison of a lone arm with itself."""

        def own(scores: Scores) -> Scores:
            pass_at = {k: Figure(**{role: getattr(each, role)}) for k, each in scores.pass_at.items()}
            return scores.model_copy(update={"pass_at": pass_at})

        domains = {name: own(scores) for name, scores in self.domains.items()}
        other_mean = self.mean_of_domains and own(self.mean_of_domains)
        return self.model_copy(update={"domains": domains, "overall": own(self.overall), "mean_of_domains": other_mean})


def score(domains: Domains, k: int, *, pooled: bool = False) -> Comparison:
    """Compute all the figures of a comparison from both arms' rewards. If `pooled`, every task weighs the same."""
    deciding = {"all": [task for tasks in domains.values() for task in tasks]} if pooled else domains
    rewards = {reward for tasks in domains.values() for task in tasks for side in task for reward in side}
    binary = rewards <= {0.0, 1.0}
    top = k if binary else 1
    span = max(rewards | {1.0}) - min(rewards | {0.0})
    return Comparison(
        k=k,
        binary=binary,
        domains={name: _scores({name: tasks}, top, span) for name, tasks in domains.items()},
        overall=_scores(deciding, top, span),
        mean_of_domains=_scores(domains, top, span) if pooled else None,
        p=_paired_test(deciding, top),
        domain_p={name: _paired_test({name: tasks}, top) for name, tasks in domains.items() if len(domains) > 1},
        all_zero=rewards == {0.0},
    )


def _paired_test(domains: Domains, k: int) -> float:
    """Return the p-value of a drop.

    It uses equally many trials of each arm, since only then is a task's difference as likely to have either sign.
    """
    even = {
        name: [TaskRewards(*(side[: min(map(len, task))] for side in task)) for task in tasks]
        for name, tasks in domains.items()
    }
    first = column(even, 1)
    last = column(even, k) if k > 1 else first
    # With the weights of pass^1, so that a domain's only task with k trials cannot outweigh all the others.
    return p_value(first.weighted_differences + (last.candidate - last.baseline) * first.weights)


def _scores(domains: Domains, k: int, span: float) -> Scores:
    tasks = [task for each in domains.values() for task in each]
    means = [(pass_k(task.baseline, 1), pass_k(task.candidate, 1)) for task in tasks]
    differing = [candidate > baseline for baseline, candidate in means if not math.isclose(baseline, candidate)]
    return Scores(
        pass_at={each: figure(column(domains, each), span) for each in range(1, k + 1)},
        tasks=len(tasks),
        baseline_episodes=sum(len(task.baseline) for task in tasks),
        candidate_episodes=sum(len(task.candidate) for task in tasks),
        wins=sum(differing),
        losses=len(differing) - sum(differing),
    )
