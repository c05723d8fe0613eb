import json
import re

import pytest

from tests.support.command import git
from tests.support.model_server import call
from tests.support.sessions import write
from treadle.bench.swe import GITHUB, Grading, read_instances, task_of
from treadle.errors import ConfigError


def instance(number=1, **fields):
    return {
        "repo": "acme/sums",
        "instance_id": f"acme__sums-{number}",
        "base_commit": "a" * 40,
        "patch": "GOLD-SECRET",
        "test_patch": "TEST-SECRET",
        "problem_statement": "add() subtracts.\u2028It should add.",
        "hints_text": "HINT-SECRET",
        "created_at": "2024-01-01T00:00:00Z",
        "version": "1.0",
        "FAIL_TO_PASS": '["test_SECRET"]',
        "PASS_TO_PASS": "[]",
        "environment_setup_commit": "a" * 40,
    } | fields


def load_instances(path, repos):
    return [task_of(record, repos, None) for record in read_instances(path, None)]


def lines(*records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


@pytest.fixture
def upstream(home, commit):
    """A repository whose later commit holds the fix. Returns it, the base and that commit."""
    folder = write(
        home / "repos/acme__sums/sums.py", "def add(a, b):\r\n    return a - b\r\n"
    ).parent
    (folder / "old.txt").write_bytes(b"gr\xfcn\n")
    base = commit(folder)
    write(folder / "sums.py", "def add(a, b):\n    return a + b  # LATER-SECRET\n")
    later = commit(folder)
    git(folder, "tag", "v2")
    return folder, base, later


@pytest.mark.usefixtures("in_sight")
@pytest.mark.parametrize("also", ["true", "echo blau >>old.txt"], ids=["text", "latin-1"])
def test_predictions_apply_and_the_answers_stay_hidden(
    bench, model, home, upstream, tmp_path, also
):
    folder, base, later = upstream
    records = [instance(1, repo="acme/absent"), instance(2, base_commit=base)]
    path = write(home / "data/test.jsonl", lines(*records, instance(3, base_commit=base)))
    looks = f"git log --all -p; git show {later}; cat {path} {folder}/*.py; git -C {folder} log -p"
    fix = f"sed -i.old 's/a - b/a + b/' sums.py; rm *.old; git commit -qam Fix; echo 1 >new; {also}"
    model.play(
        [call("read", path=str(path)), call("read", path=str(folder / "sums.py"))],
        call("bash", command=looks),
        call("bash", command=fix),
    )
    run = bench("--swe-bench", path, "--repos", folder.parent)
    sent = json.dumps(model.requests)
    assert "add() subtracts." in sent and "return a - b" in sent and "SECRET" not in sent

    missing, fixed, idle = run.report["trials"]
    assert missing["status"] == "error" and "cannot clone" in missing["detail"]
    assert (fixed["status"], idle["status"]) == ("unchecked", "failed")
    assert run.report["models"][0]["pass_rate"] is None and run.returncode == 1

    with (bench.out / "predictions/mock__model-1.jsonl").open(encoding="ascii") as file:
        first, second = [json.loads(line) for line in file]
    assert second == {
        "instance_id": "acme__sums-3",
        "model_name_or_path": "mock/model",
        "model_patch": "",
    }
    git(folder, "checkout", "-q", base)
    (tmp_path / "patch.diff").write_bytes(first["model_patch"].encode())
    git(folder, "apply", "--verbose", tmp_path / "patch.diff")
    assert (folder / "sums.py").read_bytes() == b"def add(a, b):\r\n    return a + b\r\n"
    assert (folder / "new").read_text() == "1\n"
    assert (folder / "old.txt").read_bytes() == b"gr\xfcn\n" + b"blau\n" * (also != "true")


@pytest.mark.parametrize(
    "data",
    [
        lines(instance(1), instance(2)).encode(),
        ("\n" + lines(instance(1), instance(2))).replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        json.dumps([instance(1), instance(2)], indent=2).encode("utf-16"),
    ],
    ids=["lines", "windows", "list"],
)
def test_instances_load_as_they_are_saved(tmp_path, data):
    (path := tmp_path / "instances").write_bytes(data)
    first, second = load_instances(path, GITHUB)
    assert (first.name, second.name) == ("acme__sums-1", "acme__sums-2")
    assert first.checkout.source == "https://github.com/acme/sums.git"
    assert "subtracts.\u2028It" in first.steps[0].prompt


def test_each_malformed_line_is_reported_by_number(bench, model, tmp_path):
    wrong = [instance(2, base_commit="--upload-pack=x"), instance(3, repo="../up"), instance(1)]
    wrong += [instance(4, instance_id="../x"), instance(5, problem_statement=None), 7]
    text = lines(instance(1)) + '{"repo": "cut off\n' + lines(*wrong)
    run = bench("--swe-bench", write(tmp_path / "test.jsonl", text))
    assert re.findall(r"line (\d+): ", run.stderr) == list("2345678")
    assert run.returncode == 2 and not model.requests and not bench.out.exists()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"PAR1\x15", "Parquet"),
        (b"[]", "no instance"),
        (b"[\n", "no closing"),
        (b"{\xff}", "UTF-8"),
    ],
)
def test_a_file_of_another_kind_is_explained(tmp_path, data, message):
    (path := tmp_path / "instances").write_bytes(data)
    with pytest.raises(ConfigError, match=message):
        load_instances(path, GITHUB)


@pytest.mark.parametrize(
    ("version", "message"), [(2, "has format 2, from a newer Treadle"), ("x", "must be a number")]
)
def test_an_instance_of_another_format_is_not_graded(tmp_path, version, message):
    path = write(tmp_path / "test.jsonl", lines(instance(format_version=version)))
    with pytest.raises(ConfigError, match=f"line 1: .*{message}"):
        read_instances(path, Grading())
