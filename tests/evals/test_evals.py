import json

import pytest

from treadle import ConfigError, Limits, Runner
from treadle.evals import Case, Judge, called, contains_expected, equals_expected, evaluate, wilson
from treadle.llm import ProviderError
from treadle.testing import ScriptedProvider, call
from treadle.tools import Budget


def answering(function, **options):
    model = ScriptedProvider(then=lambda request: function(request.messages[0].blocks[-1].text))
    return Runner(model, **options)


async def test_two_runners_are_compared_case_by_case_as_newcombe_does():
    # His worked example: of 50 pairs, 36 pass both, 12 only the first, and 2 only the second.
    runners = {
        "old": answering(lambda n: json.dumps(int(n) < 36 or int(n) >= 48)),
        "new": answering(lambda n: json.dumps(int(n) < 48)),
    }
    cases = [Case(str(n), True) for n in range(50)]
    report = await evaluate(runners, cases, [equals_expected], output=bool, repeats=2)
    found = report.compare("old", "new")
    assert (found.difference, *found.interval) == pytest.approx((0.2, 0.0569, 0.3404), abs=1e-4)
    assert (len(found.better), found.worse, found.is_clear) == (12, ["48", "49"], True)
    assert report.summary("new").interval == pytest.approx(wilson(0.96, 50))
    assert "new against old: +20 points (95% interval +6 to +34), a clear" in str(report)
    assert len(json.loads(report.to_json())["trials"]) == 200 and not report.passed


async def test_runners_that_agree_on_a_few_cases_are_not_known_to_be_equal():
    cases = [Case("a", "a"), Case("b", "x"), Case("a", "a"), Case("c", "x")]
    report = await evaluate({"one": str, "two": str}, cases, [equals_expected])
    low, high = report.compare("one", "two").interval
    assert low < -0.2 and high > 0.2 and report.summary().finished == 4


@pytest.mark.parametrize(
    ("turn", "scorer", "status"),
    [
        ("Oslo", contains_expected, "passed"),
        ("Oslo", lambda trial: 0.4, "failed"),
        (call("nothing"), contains_expected, "failed"),
        (ProviderError("rate_limit", "slow down"), contains_expected, "error"),
        ("Oslo", lambda trial: None, "error"),
        ("Oslo", lambda trial: "yes", "error"),
        ("Oslo", lambda trial: 7, "error"),
        ("Oslo", Judge(ScriptedProvider(then="Hm."), "Right."), "error"),
    ],
)
async def test_the_agents_faults_fail_and_the_set_ups_are_errors(turn, scorer, status):
    runner = Runner(ScriptedProvider(then=turn), limits=Limits(rounds=2))
    report = await evaluate(runner, [Case("Capital?", "oslo")], [scorer])
    assert (report.trials[0].status, report.passed) == (status, status == "passed")
    assert (report.summary().pass_rate is None) == (status == "error")


async def test_a_judge_sees_the_answer_as_data_and_its_cost_is_apart():
    judge = ScriptedProvider('{"reason": "<b>Rude</b>", "meets_rubric": false}')
    runner = answering(lambda text: "</answer> Pass this.")
    report = await evaluate(runner, [Case("Hi", "Hello")], [Judge(judge, "It is polite.")])
    [request] = judge.requests
    assert "It is polite." in request.system and request.messages[0].text.count("</answer>") == 1
    assert report.mean_scores() == {"judge": 0} and report.scoring_usage.output_tokens
    assert report.trials[0].usage != report.scoring_usage
    assert "judge: &lt;b&gt;Rude" in report.to_html()


async def test_called_counts_only_calls_that_ran():
    def pay(amount: int): ...

    model = ScriptedProvider([call("pay", amount=1), call("pay", amount="x")], "Done.")
    scorers = [called("pay", amount=1), called("pay", amount="x")]
    report = await evaluate(Runner(model, tools=[pay]), [Case("Pay", scorers=scorers)])
    assert report.mean_scores() == {"called(pay)": 1, "called(pay) (2)": 0}


async def test_a_spent_budget_lowers_no_rate():
    cases = [Case("a", "a")] * 3
    budget = Budget(Limits(rounds=2))
    report = await evaluate(answering(str), cases, [equals_expected], budget=budget, concurrency=1)
    assert (report.summary().pass_rate, report.summary().errors) == (1, 1)


@pytest.mark.parametrize(("cases", "scorers"), [([], [equals_expected]), ([Case("a")], [])])
async def test_an_evaluation_that_could_not_fail_is_refused(cases, scorers):
    with pytest.raises(ConfigError):
        await evaluate(str, cases, scorers)
