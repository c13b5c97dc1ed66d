"""Our views, as fragments for pytest-html's page."""

import functools

import jinja2

from pytest_abgate.diagnose.pairs import Pair
from pytest_abgate.records import ROLES
from pytest_abgate.report import pair as pair_view
from pytest_abgate.report.outline import outline
from pytest_abgate.report.summary import Summary
from pytest_abgate.report.text import printable
from pytest_abgate.run.results import Results


@functools.cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("pytest_abgate.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        # Markup, which macros return, is a subclass of str and has been through here already.
        finalize=lambda value: printable(value) if type(value) is str else value,
    )


def summary_fragment(summary: Summary) -> str:
    arms = [summary.arm(role) for role in ROLES]
    return _templates().get_template("summary.html").render(parts=outline(summary), arms=arms)


def pair_fragment(pair: Pair, results: Results) -> str:
    return (
        _templates()
        .get_template("pair.html")
        .render(
            headline=pair_view.headline(pair, results),
            explanation=pair_view.explanation(pair, results),
            arms=[(results.manifest.arm(role).name, pair_view.reward_text(pair.reward(role))) for role in ROLES],
            rows=pair_view.rows(pair, results),
            turn_parts=pair_view.turn_parts,
        )
    )
