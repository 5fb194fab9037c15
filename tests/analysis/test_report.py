import csv
import json
import shutil
from html import escape

import pytest
import yaml

import hf_clr
from hf_clr.analysis.report_runs import comparable_sets, find_baseline, read_runs

pytestmark = pytest.mark.slow

NAME = "=1+1 <script>alert($x^$)<script>"


@pytest.fixture
def runs(tmp_path, finished_run):
    """Copies of one real run, with other settings, scores and translations."""
    references = (finished_run / "test_references.txt").read_text()
    for name, settings, nll, translations in [
        ("seed-1", {"seed": 1}, 2.0, None),
        ("deep/seed-2", {"seed": 2}, 2.2, None),
        (NAME, {"max_tokens": 512, "source_prefix": "@$x^$"}, 1.0, references.replace("\n", " <b>\n", 1)),
    ]:
        folder = tmp_path / "runs" / name
        shutil.copytree(finished_run, folder, ignore=shutil.ignore_patterns("checkpoint-*", "*.safetensors"))
        (folder / "recipe.yaml").write_text(
            yaml.safe_dump(yaml.safe_load((folder / "recipe.yaml").read_text()) | settings)
        )
        results = json.loads((folder / "all_results.json").read_text()) | {"eval_nll": nll}
        if translations:
            (folder / "test_translations.txt").write_text(translations)
            results["test_bleu"] = 97.0
        (folder / "all_results.json").write_text(json.dumps(results))
    (tmp_path / "runs" / "broken").mkdir()
    shutil.copy(finished_run / "recipe.yaml", tmp_path / "runs" / "broken")
    (tmp_path / "runs" / "broken" / "diverged.txt").write_text("NaN")
    return tmp_path / "runs"


def test_the_table_and_the_page_compare_runs_and_keep_text_as_text(runs, tmp_path, cli):
    assert cli("report", runs, output_dir=tmp_path / "out", baseline="seed-1")[0] == 0
    with (tmp_path / "out" / "runs.csv").open() as file:
        best, first, second, broken = csv.DictReader(file)
    assert (best["run"], best["source_prefix"], best["max_tokens"]) == (f"'{NAME}", "'@$x^$", "512")
    assert (first["eval_nll"], second["seed"], broken["status"]) == (
        "2.0",
        "2",
        "diverged",
    ) and "vocab_size" not in best
    assert float(best["p_value"]) < 0.05 and float(second["p_value"]) == 1

    page = (tmp_path / "out" / "report.html").read_text()
    assert escape(NAME) in page and "&lt;b&gt;" in page and "<script" not in page and "<b>" not in page
    assert "2.100 ± 0.141" in page and "2 of 3" in page and ">better<" in page and ">tie<" in page
    assert page.count('src="data:image/png') == page.count("src=") == 3


def test_a_baseline_may_be_named_by_settings_that_one_run_has(runs):
    records = read_runs(runs)
    assert find_baseline(records, "max_tokens=512").name == NAME
    assert find_baseline(records, "seed=2, source_lang=de").name == "deep/seed-2"
    with pytest.raises(hf_clr.UsageError, match="Several runs have source_lang=de"):
        find_baseline(records, "source_lang=de")


@pytest.mark.parametrize("is_useless", [False, True])
def test_a_useless_run_is_not_shown_as_merely_finished(runs, is_useless):
    path = runs / "seed-1" / "all_results.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"useless": is_useless}))
    assert [run.status for run in read_runs(path.parent)] == ["useless" if is_useless else "finished"]


@pytest.mark.parametrize("change", ["corpus", "vocabulary", "split_seed", "target_lang"])
def test_runs_on_other_data_or_tokens_are_ranked_apart(runs, change):
    other = runs / "deep" / "seed-2"
    recipe = yaml.safe_load((other / "recipe.yaml").read_text())
    if change == "corpus":
        recipe["hf_clr"]["corpus"] = "0" * 24
    elif change == "vocabulary":
        (other / "vocab.json").write_text('{"a": 0}')
    else:
        recipe[change] = {"split_seed": 7, "target_lang": "fr"}[change]
    (other / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    rest, alone = comparable_sets(read_runs(runs))
    assert {run.name for run in rest.runs} == {"seed-1", NAME, "broken"}
    assert [run.name for run in alone.runs] == ["deep/seed-2"] and alone.basis.startswith(f"{change}=")


def test_the_report_says_that_sets_do_not_compare(runs, tmp_path, cli):
    (runs / NAME / "vocab.json").write_text('{"a": 0}')
    shutil.rmtree(runs / "broken")
    assert "ranked in 2 sets" in cli("report", runs, output_dir=tmp_path / "out")[2]
    with (tmp_path / "out" / "runs.csv").open() as file:
        ranked = [(row["comparable_set"], row["eval_nll"]) for row in csv.DictReader(file)]
    assert ranked == [("1", "2.0"), ("1", "2.2"), ("2", "1.0")]
    assert (tmp_path / "out" / "report.html").read_text().count("Not comparable") == 2


def test_linked_runs_are_read_once(runs, tmp_path):
    (runs / "deep").rename(tmp_path / "elsewhere")
    links = {"linked": tmp_path / "elsewhere", "latest": runs / "seed-1", "loop": runs, "up": tmp_path, "gone": "gone"}
    for name, target in links.items():
        (runs / name).symlink_to(target)
    assert sorted(run.name for run in read_runs(runs)) == [NAME, "broken", "linked/seed-2", "seed-1"]


def test_the_guards_healthy_states_are_no_run(runs):
    before = [run.name for run in read_runs(runs)]
    (runs / "seed-1" / "_rewind" / "checkpoint-0").mkdir(parents=True)
    assert [run.name for run in read_runs(runs)] == before


def test_bad_input(runs, tmp_path, refusal):
    out = {"output_dir": tmp_path / "out"}
    assert "Did you mean 'seed-1'" in refusal("report", runs, **out, baseline="seed1")
    assert "has no test translations" in refusal("report", runs, **out, baseline=runs / "broken")
    (runs / "seed-1" / "all_results.json").write_text("{")
    assert "seed-1 are damaged" in refusal("report", runs, **out)
    (tmp_path / "empty").mkdir()
    assert "holds no runs" in refusal("report", tmp_path / "empty", **out) and not out["output_dir"].exists()
