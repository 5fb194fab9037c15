"""The plan that the automatic recipe makes from a run's facts."""

import re
from dataclasses import fields
from itertools import pairwise

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from hf_clr import CLRSeq2SeqTrainingArguments
from hf_clr.auto.facts import ALL_ABILITIES, Device, Facts, Needs, Network
from hf_clr.auto.model_size import LADDER, choose_lora_rank, choose_shape, choose_vocabulary, with_adapters
from hf_clr.auto.plan import RecipePlan
from hf_clr.auto.table import TECHNIQUES, make_plan, workload_of
from hf_clr.auto.workload import Workload
from hf_clr.config.values import declarations
from hf_clr.models.marian import build_marian
from hf_clr.models.shapes import count_weights
from hf_clr.range_test.ramp import RangeTestSettings
from hf_clr.tasks.translation.task import SETTINGS

CORE, CARDS = Device(False), Device(True, processes=8, memory=16e9, has_bf16=True, has_tf32=True)
BF16_CORE, EIGHT_CORES = Device(False, has_bf16=True), Device(False, threads=8)
BUDGETS = st.one_of(
    st.just({}),
    st.builds(dict, max_minutes=st.floats(0.1, 1e4)),
    st.builds(dict, max_steps=st.integers(1, 10**7)),
    st.builds(dict, num_train_epochs=st.floats(0.01, 1e3)),
)


def whole_recipe(pairs, length, device, given):
    characters = 8 * pairs * length
    choices = {"vocab_size": choose_vocabulary(characters)}
    choices["architecture"] = choose_shape(pairs, characters, choices["vocab_size"].value, device, given)
    network = Network.of_shape(choices["architecture"].value, choices["vocab_size"].value)
    schedule = given.get("lr_scheduler_type", "triangular")
    plan = RecipePlan(choices) | make_plan(Facts(pairs, pairs * length, network, device, given, schedule=schedule))
    assert plan.describe().count("\n") == len(plan.choices)
    return plan.values


@pytest.mark.parametrize("device", [Device(True), CARDS])
def test_a_corpus_of_wmts_size_gets_the_transformer_base_recipe(device):
    recipe = whole_recipe(4_500_000, 30, device, {})
    usual = {"architecture": "base", "vocab_size": 32_000, "dropout": 0.1, "label_smoothing_factor": 0.1}
    assert usual.items() <= recipe.items() and not {"subword_dropout", "consistency_weight"} & recipe.keys()
    assert recipe["max_tokens"] * recipe.get("gradient_accumulation_steps", 1) * device.processes == 32_768
    assert 50_000 < recipe["max_steps"] < 150_000


@given(st.integers(1, 10**8), st.integers(2, 200), st.sampled_from([CORE, CARDS]), BUDGETS)
def test_every_choice_is_a_value_that_its_setting_takes(pairs, length, device, budget):
    recipe = whole_recipe(pairs, length, device, budget)
    assert all(declarations(*SETTINGS)[name].typed(value) == value for name, value in recipe.items())
    assert ("max_steps" in recipe) == (not budget)


@given(st.integers(100, 10**7), st.floats(1, 1000), st.floats(1, 100))
def test_more_time_never_gives_a_smaller_model(pairs, minutes, factor):
    less, more = (whole_recipe(pairs, 20, CORE, {"max_minutes": each}) for each in (minutes, minutes * factor))
    assert LADDER.index(less["architecture"]) <= LADDER.index(more["architecture"])


def test_regularisers_come_with_the_epochs():
    brief, long = (whole_recipe(3000, 20, CORE, {"num_train_epochs": epochs}) for epochs in (2, 100))
    assert brief["dropout"] == 0 and "subword_dropout" not in brief and brief["weight_decay"] < long["weight_decay"]
    assert long["dropout"] > 0 and long["subword_dropout"] > 0
    assert long["joined_share"] and "joined_share" not in brief | whole_recipe(29_000, 20, CORE, {})


@given(st.integers(500, 10**5), st.floats(0, 4), st.sampled_from([CORE, Device(True), CARDS]))
def test_no_plan_is_absurd_from_a_minute_to_a_week(pairs, log_minutes, device):
    recipe = whole_recipe(pairs, 20, device, budget := {"max_minutes": 10**log_minutes})
    network = Network.of_shape(recipe["architecture"], recipe["vocab_size"])
    workload = workload_of(Facts(pairs, 20 * pairs, network, device, budget))
    assert workload.epochs < 1000 and workload.updates > 50
    assert workload.repeats <= 25 or recipe["consistency_weight"]
    assert workload.epochs > 10 or "swapped_share" not in recipe


def test_a_given_batch_sets_the_updates_of_the_same_epochs():
    small, large = (whole_recipe(3000, 20, CORE, {"max_tokens": tokens}) for tokens in (500, 5000))
    assert "max_tokens" not in small and small["max_steps"] == 10 * large["max_steps"]


def test_sgd_gets_nothing_that_was_measured_for_another_optimizer():
    assert not {"weight_decay", "initialization", "optim"} & whole_recipe(3000, 20, CORE, {"optim": "sgd"}).keys()


def test_the_weights_are_counted_as_the_model_has_them():
    matrices = [each for each in build_marian("tiny", 300).parameters() if each.ndim > 1 and each.requires_grad]
    assert count_weights("tiny", 300) == sum(matrix.numel() for matrix in matrices)


NLLB = Network(615 * 10**6, 615 * 10**6, 1024, 24, usual_weight=0.15)


def fine_tuning(network, pairs, device, given=None, **facts):
    rank = choose_lora_rank(network, device)
    network = with_adapters(network, rank.value) if rank else network
    facts = Facts(pairs, 30 * pairs, network, device, given or {}, **facts)
    return Workload(facts), make_plan(facts).values | ({"lora_rank": rank.value} if rank else {})


@given(st.integers(10, 10**7), st.floats(6e9, 2e11), st.booleans(), BUDGETS)
def test_a_fine_tuning_recipe_fits_and_a_search_is_at_most_a_fifth_of_it(pairs, memory, is_accelerator, budget):
    device = Device(is_accelerator, memory=memory)
    workload, recipe = fine_tuning(NLLB, pairs, device, budget)
    assert all(declarations(*SETTINGS)[name].typed(value) == value for name, value in recipe.items())
    assert workload.facts.network.fits(device, recipe["max_tokens"], recipe.get("activation_checkpointing", False))
    assert recipe["max_tokens"] * recipe.get("gradient_accumulation_steps", 1) == workload.batch
    assert "learning_rate" in recipe or 1.3 * RangeTestSettings().length(workload.updates, None) <= workload.updates / 5


def test_memory_is_saved_only_as_it_runs_short():
    roomy, tight, tiny = (fine_tuning(NLLB, 10**6, Device(True, memory=size))[1] for size in (80e9, 15e9, 6e9))
    assert not {"lora_rank", "activation_checkpointing", "gradient_accumulation_steps"} & roomy.keys()
    assert tight["activation_checkpointing"] and "lora_rank" not in tight and tiny["lora_rank"] == 16


def test_a_deadline_does_not_make_a_pretrained_model_overfit_and_a_new_language_gets_longer():
    known, new = (
        fine_tuning(NLLB, 200, CARDS, {"max_minutes": 600}, has_new_language=each)[1] for each in (False, True)
    )
    assert known["max_epochs"] <= 6 < new["max_epochs"]


@pytest.mark.parametrize("given", [{"learning_rate": 1e-4}, {"auto_find_lr": True}, {"optim": "sgd"}])
def test_no_rate_is_chosen_over_the_users_wish_or_for_sgd(given):
    assert "learning_rate" not in fine_tuning(NLLB, 200, CORE, given)[1]


def test_bf16_is_chosen_where_it_is_native_and_no_other_precision_is_given():
    def precisions(device, pairs=10**4, **given):
        return whole_recipe(pairs, 20, device, given).keys() & {"bf16", "tf32"}

    assert precisions(CARDS) == {"bf16", "tf32"} and precisions(CARDS, fp16=True) == {"tf32"}
    assert precisions(cpu := Device(False, has_bf16=True)) == {"bf16"}
    assert not (precisions(CORE) or precisions(Device(True)) or precisions(cpu, 10, max_steps=10))


def test_only_a_brief_run_of_muon_holds_its_peak_and_a_given_cycle_keeps_its_shape():
    def settings(pairs=29_000, **given):
        recipe = whole_recipe(pairs, 16, CORE, {"num_train_epochs": 1.5} | given)
        return recipe.get("optim_args"), recipe.get("hold_fraction")

    assert settings(5000) == ("momentum=0.9,ns_steps=3", 0.35) and settings() == (
        "momentum=0.9",
        0.35,
    )
    assert settings(num_train_epochs=6) == settings(10**6) == settings(optim="adamw_torch") == (None, None)
    for given_shape in ({"rise_fraction": 0.5}, {"num_cycles": 2}, {"lr_scheduler_type": "linear"}):
        assert settings(**given_shape) == ("momentum=0.9", None)


@given(st.integers(10, 10**5), st.sampled_from([CORE, CARDS]))
def test_a_given_count_of_updates_is_the_one_that_the_rule_plans_for(updates, device):
    workload = Workload(Facts(10**4, 2e5, Network.of_shape("tiny", 4000), device, {"max_steps": updates}))
    assert workload.updates == pytest.approx(updates)


def test_a_deadline_holds_fewer_epochs_of_r_drop_and_the_rest_is_chosen_for_those():
    doubled, plain = (
        whole_recipe(5000, 30, CORE, {"max_minutes": 60, "swapped_share": 0} | each)
        for each in ({}, {"consistency_weight": 0})
    )
    assert doubled["consistency_weight"] and doubled["max_tokens"] < plain["max_tokens"]
    assert doubled["dropout"] < plain["dropout"]
    capped, counted = ({"max_minutes": 600, "max_epochs": 30}, {"num_train_epochs": 30})
    assert whole_recipe(5000, 30, CORE, capped) == whole_recipe(5000, 30, CORE, counted)


@given(st.integers(10, 10**6), BUDGETS, st.sets(st.sampled_from(list(ALL_ABILITIES))))
def test_a_plan_has_nothing_that_the_run_cannot_do(pairs, budget, lacking):
    abilities = ALL_ABILITIES
    for ability in lacking:
        abilities &= ~ability
    chosen = make_plan(Facts(pairs, 20 * pairs, Network.of_shape("tiny", 4000), CARDS, budget, abilities)).values
    for technique in TECHNIQUES:
        if any(ability in technique.needs for ability in lacking):
            assert not chosen.keys() & technique.settings


def test_a_run_that_cannot_take_r_drop_is_not_planned_for_its_cost():
    def plan(abilities, **given):
        given |= {"max_minutes": 60, "sampled_softmax": 0}  # That too needs the stock loss, and changes the cost.
        return make_plan(Facts(5000, 15e4, Network.of_shape("tiny", 4000), CORE, given, abilities))

    unable = plan(ALL_ABILITIES & ~Needs.STOCK_LOSS).values
    assert unable["max_tokens"] == plan(ALL_ABILITIES, consistency_weight=0).values["max_tokens"]
    assert unable["max_tokens"] > plan(ALL_ABILITIES).values["max_tokens"]


def test_whatever_a_script_may_be_given_is_a_training_argument():
    arguments = {each.name for each in fields(CLRSeq2SeqTrainingArguments)}
    for technique in TECHNIQUES:
        assert Needs.RUN_FOLDER in technique.needs or arguments.issuperset(technique.settings)


def planned_work(tokens, device, budget):
    """The weights and the operations of the run that is planned."""
    pairs = round(tokens / 25)
    vocabulary = choose_vocabulary(round(8 * tokens)).value
    network = Network.of_shape(choose_shape(pairs, 8 * tokens, vocabulary, device, budget).value, vocabulary)
    workload = workload_of(Facts(pairs, tokens, network, device, budget))
    return network.weights, workload.operations


@settings(max_examples=300)
@given(st.floats(3.5, 8.5), st.none() | st.floats(0, 4), st.sampled_from([CORE, BF16_CORE, EIGHT_CORES, CARDS]))
@example(5.2999, None, CORE)
@example(5.63, 1.4624, CORE)
def test_a_little_more_data_or_time_changes_the_work_little(log_tokens, log_minutes, device):
    def work(more_data=1.0, more_time=1.0):
        budget = {} if log_minutes is None else {"max_minutes": more_time * 10**log_minutes}
        return planned_work(more_data * 10**log_tokens, device, budget)

    for more in (work(more_data=1.01), work(more_time=1.01)):
        assert more == pytest.approx(work(), rel=0.25)


def talks_plan(shape="tiny", vocab_size=13_000, device=CORE, abilities=ALL_ABILITIES, **given):
    return make_plan(Facts(130_000, 3.6e6, Network.of_shape(shape, vocab_size), device, given, abilities)).values


def test_only_a_very_brief_run_starts_on_the_next_word():
    assert talks_plan(max_steps=400)["next_word_attention"]
    assert talks_plan(max_minutes=3)["next_word_attention"]  # One core trains on about 500,000 tokens.
    for other in ({"max_steps": 1500}, {"max_tokens": 4096}, {"position_channel": False}, {"initialization": "scaled"}):
        assert "next_word_attention" not in talks_plan(**{"max_steps": 400} | other)


def test_an_hour_of_bf16_is_long_enough_for_r_drop_on_a_wide_model():
    """Such a run made 34 plain epochs of Multi30k, and overfitted."""
    facts = Facts(29_000, 4.8e5, Network.of_shape("small", 6000), BF16_CORE, {"max_minutes": 60})
    assert Workload(facts).epochs == pytest.approx(34, rel=0.3)
    assert make_plan(facts).values["consistency_weight"] == 1


def test_r_drop_makes_the_batch_smaller_unless_the_updates_are_given():
    def batch(weight, **budget):
        return talks_plan(consistency_weight=weight, device=Device(True), **budget)["max_tokens"]

    assert batch(1, num_train_epochs=4) == pytest.approx(batch(0, num_train_epochs=4) / 1.8, rel=0.05)
    assert batch(1, max_steps=3000) == batch(0, max_steps=3000)


def test_a_short_run_has_larger_batches_against_a_deadline():
    timed = Workload(Facts(130_000, 3.6e6, Network.of_shape("tiny", 13_000), CORE, {"max_minutes": 3}))
    assert talks_plan(max_minutes=3)["max_tokens"] == 1536
    assert talks_plan(num_train_epochs=timed.epochs)["max_tokens"] == 1024


def test_the_softmax_is_sampled_only_where_that_saves_time():
    assert talks_plan()["sampled_softmax"]
    others = [{"vocab_size": 2000}, {"shape": "base", "vocab_size": 8000}, {"device": CARDS}]
    others += [{"abilities": ALL_ABILITIES & ~need} for need in (Needs.FAST_PATH, Needs.STOCK_LOSS)]
    assert not any("sampled_softmax" in talks_plan(**other) for other in others)


def test_the_shapes_grow_in_small_steps():
    weights = [count_weights(name, 0) for name in LADDER]
    assert all(1 < larger / smaller < 1.22 for smaller, larger in pairwise(weights))


@given(st.floats(3.5, 9), st.integers(1, 64))
def test_with_no_budget_a_cpu_ends_within_three_hours(log_tokens, threads):
    device = Device(False, threads=threads)
    assert planned_work(10**log_tokens, device, {})[1] / device.speed(width=128) <= 3 * 3600 * 1.001


def test_a_run_that_the_device_cuts_short_says_what_more_time_would_buy():
    plan = make_plan(Facts(133_000, 3.3e6, Network.of_shape("tiny", 12_000), CORE, {}))
    claim = r"about (\S+) epochs, .* up to 20 would help, and take (\S+) times as long"
    epochs, multiple = map(float, re.fullmatch(claim, plan.choices["max_steps"].reason).groups())
    assert epochs * multiple == pytest.approx(20, rel=0.1)


def test_a_small_corpus_ends_long_before_a_very_long_deadline():
    assert 100 < whole_recipe(4000, 25, CORE, {"max_minutes": 10_000})["max_epochs"] < 500
