"""Prepares a folder for a resume: which scored episodes are played again, and what has been spent so far."""

from pytest_abgate.judge.signs import signs_of
from pytest_abgate.records import ROLES, Blame, Charge, Episode, PairKey
from pytest_abgate.resolve.leg import ResolvedLeg
from pytest_abgate.resolve.paid_models import billed_models, prices_of
from pytest_abgate.results.records import RunRecords
from pytest_abgate.store.writer import RunWriter


def charge_earlier_episodes(resolved: ResolvedLeg, writer: RunWriter) -> None:
    """Charge for the tokens of the episodes so far, for each priced model whose calls no sitting has counted.

    That is so if its price was unknown until now, or if a release without `max_cost` began the run.
    """
    uncounted = prices_of(resolved).by_model.keys() - {charge.model for charge in writer.charges()}
    if not uncounted:
        return
    for episode in writer.attempts():
        usages = [(resolved.leg.user.model, episode.user), (resolved.leg.judge.model, episode.judge)]
        usages += [(model, episode.agent) for model in billed_models(resolved, episode.arm)[:1]]
        for model, usage in usages:
            if model in uncounted and usage.calls:
                writer.add_charge(Charge(model=model, prompt=usage.prompt or 0, completion=usage.completion or 0))


def void_unusable_episodes(records: RunRecords, writer: RunWriter) -> None:
    """Take the score from each episode whose files are damaged, or that failed in a run which measured nothing."""
    scored = [episode for episode in records.episodes.values() if episode.reward is not None]
    damaged = [each for each in scored if writer.wire(each) is None or records.turns(each) is None]
    voided = [_voided(each, "damage", "its files were missing or damaged") for each in damaged]
    voided += [_voided(each, "arm", each.cause) for each in _failed_throughout(records, scored)]
    writer.add_to_journal(voided)
    records.episodes |= {(each.arm, each.key): each for each in voided}
    # A sample names a turn of an episode, so it is worthless once that episode is gone or is played again.
    lost = {sample.key for sample in records.samples or () if not records.scored("baseline", sample.key)}
    is_pending = any(sample.key in lost for role in ROLES for sample in records.unreplayed(role))
    if is_pending or any(each.arm == "baseline" and each.key in lost for each in voided):
        writer.discard_replay()


def _voided(episode: Episode, blame: Blame, cause: str | None) -> Episode:
    return episode.model_copy(update={"reward": None, "blame": blame, "cause": cause})


def _failed_throughout(records: RunRecords, scored: list[Episode]) -> list[Episode]:
    """If the baseline's requests mostly failed, list those episodes, and the candidate's that failed beside them."""
    reference = records.manifest.roles[0]
    failed = [each for each in scored if each.blame == "arm" and signs_of(records.turns(each) or ()).failed_request]
    keys: set[PairKey] = {each.key for each in failed if each.arm == reference}
    if 2 * len(keys) <= sum(each.arm == reference for each in scored):
        return []
    # The candidate may have failed further episodes before the run stopped, for the same reason.
    return [each for each in failed if each.key in keys or not records.scored(reference, each.key)]
